/* Float activations times quantized weights. Each group of a row of A becomes int16 with a scale of its own, which
 * keeps five more bits of its largest element than float16 has. A group's sums are then exact integers. */

static void scale_rows(const qk_scaled_rows *to, const float *from, size_t pitch) {
  _Alignas(VECTOR_BYTES) int16_t whole[QK_PAIRS_K + VECTOR_BYTES];
  const qk_view view = {whole, QK_INT16, 0, 0, 1};
  for (size_t row = 0; row < to->rows; row++, from += pitch) {
    for (size_t first = 0, at = row * QK_MAX_GROUPS; first < to->k; first += to->group, at++) {
      const size_t count = qk_min(to->group, to->k - first);
#define ELEMENTS(i) (AS(ints, load(from + first + (i))) & ((i) + LANES <= count ? (ints)-1 : first_lanes(count - (i))))
      ints peaks = 0, sums = 0;
      /* As integers, magnitudes keep their order, with NaN above all. It and infinity then spread through the scale. */
      for (size_t i = 0; i < count; i += LANES) peaks = __builtin_elementwise_max(peaks, ELEMENTS(i) & INT32_MAX);
      const float peak = qk_float_from_bits((uint32_t)__builtin_reduce_max(peaks)), inverse = peak > 0 ? 32767 / peak : 0;
      for (size_t i = 0; i < count; i += LANES) {
        /* Beside 1.5 * 2^23, a float's low bits are the nearest integer. */
        ints nearest = AS(ints, AS(reals, ELEMENTS(i)) * inverse + 0x1.8p23f) << 16 >> 16;
        halves narrow = CONVERT(halves, nearest);
        qk_copy(whole + first + i, &narrow, sizeof narrow);
        sums += nearest;
      }
#undef ELEMENTS
      to->scales[at] = peak * (1.0f / 32767);
      to->sums[at] = __builtin_reduce_add(sums);
    }
    stage_rows(to->staged + row * QK_STAGED_PITCH, &view, (const char *)whole + sizeof whole, 1, to->k, &(qk_staging){0},
               2, false, false);
  }
}

INLINE ints zeros_at(const qk_blocked_panel *b, size_t at, bool nibbles) {
  return b->zeros ? load_ints((const char *)b->zeros + at, QK_INT8, LANES) : (ints)(nibbles ? 8 : 0);
}

/* Steps through A's groups. `at` is the place of the scales and zero points of each one's block. */
#define EACH_GROUP(a, b, first_k)                                                                                 \
  _Pragma("nounroll") for (size_t k = 0, group = 0, within = (first_k) % (b)->block,                              \
                           at = (first_k) / (b)->block * QK_INTEGER_PANEL;                                        \
                           k < (a)->k; k += (a)->group, group++, within += (a)->group,                            \
                           at += within == (b)->block ? QK_INTEGER_PANEL : 0, within = within == (b)->block ? 0 : within)

INLINE size_t quads_from(const qk_scaled_rows *a, size_t k) { return qk_min(a->group, qk_round_up(a->k, 8) - k) / 4; }

/* With one or two rows the time goes to reading the weights, which are used as they come. */
INLINE void scaled_gemv(const qk_scaled_rows *a, const qk_blocked_panel *b, size_t first_k, float *out, size_t pitch,
                        size_t rows, bool nibbles) {
  enum { SCALES_AHEAD = 8 * QK_INTEGER_PANEL };
  const size_t vectors = PANEL_VECTORS, k_bytes = QK_INTEGER_PANEL >> nibbles;
  reals totals[FEW_ROWS][PANEL_VECTORS];
  EACH_ROW EACH_VECTOR totals[r][v] = load(out + r * pitch + v * LANES);
  EACH_GROUP(a, b, first_k) {
    __builtin_prefetch((const void *)((uintptr_t)b->scales + (at + SCALES_AHEAD) * (b->half_scales ? 2 : 4)));
    tile_sums sums;
#define START(zeros) EACH_ROW EACH_VECTOR sums[r][v] = (zeros) * -a->sums[r * QK_MAX_GROUPS + group]
    if (b->zeros) START(zeros_at(b, at + v * LANES, nibbles));
    else START(nibbles ? 8 : 0);
#undef START
    accumulate(sums, a->staged + k, b->weights + (first_k + k) * k_bytes, quads_from(a, k), rows, vectors,
               nibbles ? PACKED_NIBBLES : PACKED_BYTES);
#define FINISH(half)                                                                                                   \
  EACH_VECTOR EACH_ROW totals[r][v] =                                                                                  \
      multiply_add(CONVERT(reals, sums[r][v]),                                                                         \
                   load_real(b->scales, half, (ptrdiff_t)(at + v * LANES)) * a->scales[r * QK_MAX_GROUPS + group], totals[r][v])
    if (b->half_scales) FINISH(true);
    else FINISH(false);
#undef FINISH
  }
  EACH_ROW EACH_VECTOR store(out + r * pitch + v * LANES, totals[r][v]);
}

/* `b` is a strip that was widened, and `scales` has its scales for each group. */
INLINE void scaled_tile(const qk_scaled_rows *a, const char *b, const reals *scales, float *out, size_t pitch,
                        size_t row, size_t rows) {
  const size_t vectors = TILE_VECTORS;
  const float *a_scales = a->scales + row * QK_MAX_GROUPS;
  out += row * pitch;
  _Pragma("nounroll") for (size_t k = 0; k < a->k; k += a->group, scales += vectors, a_scales++) {
    tile_sums sums;
    EACH_ROW EACH_VECTOR sums[r][v] = 0;
    accumulate(sums, a->staged + row * QK_STAGED_PITCH + k, b + k * STRIP_COLUMNS * sizeof(int16_t), quads_from(a, k),
               rows, vectors, WIDENED);
    EACH_ROW EACH_VECTOR {
      float *sum = out + r * pitch + v * LANES;
      store(sum, multiply_add(CONVERT(reals, sums[r][v]), scales[v] * a_scales[r * QK_MAX_GROUPS], load(sum)));
    }
  }
}

INLINE void scaled_panel(const qk_scaled_rows *a, const qk_blocked_panel *b, size_t first_k, float *sums, size_t pitch,
                         qk_integer_scratch *scratch, bool nibbles) {
  if (a->rows == 1) return scaled_gemv(a, b, first_k, sums, pitch, 1, nibbles);
  if (a->rows == FEW_ROWS) return scaled_gemv(a, b, first_k, sums, pitch, FEW_ROWS, nibbles);
  const size_t vectors = TILE_VECTORS, k_bytes = QK_INTEGER_PANEL >> nibbles;
  prefetcher ahead = prefetcher_of(b->upcoming, a->k * k_bytes, a->rows, PANEL_VECTORS / TILE_VECTORS);
  for (size_t column = 0; column < QK_INTEGER_PANEL; column += STRIP_COLUMNS) {
    reals scales[QK_MAX_GROUPS * TILE_VECTORS];
    EACH_GROUP(a, b, first_k) {
      ints pairs[TILE_VECTORS];
      EACH_VECTOR {
        const ints zeros = zeros_at(b, at + column + v * LANES, nibbles);
        pairs[v] = arranged((zeros & 0xffff) | zeros << 16);
        scales[group * vectors + v] = load_real(b->scales, b->half_scales, (ptrdiff_t)(at + column + v * LANES));
      }
      widen_strip(scratch->strip + k * STRIP_COLUMNS * sizeof(int16_t), b->weights + (first_k + k) * k_bytes + 4 * column,
                  quads_from(a, k), pairs, nibbles);
    }
#define TILE(rows) prefetch_share(&ahead), scaled_tile(a, scratch->strip, scales, sums + column, pitch, row, rows)
    EACH_TILE(a->rows, TILE)
#undef TILE
  }
}

static void scaled_gemm(const qk_scaled_rows *given_a, const qk_blocked_panel *given_b, size_t first_k, float *sums,
                        size_t pitch, qk_integer_scratch *scratch) {
  const qk_scaled_rows a = *given_a; /* Copies, which the stores cannot alias. */
  const qk_blocked_panel b = *given_b;
  if (b.nibbles) scaled_panel(&a, &b, first_k, sums, pitch, scratch, true);
  else scaled_panel(&a, &b, first_k, sums, pitch, scratch, false);
}
