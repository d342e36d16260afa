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
        ints rounded = AS(ints, AS(reals, ELEMENTS(i)) * inverse + 0x1.8p23f) << 16 >> 16;
        halves narrow = CONVERT(halves, rounded);
        qk_copy(whole + first + i, &narrow, sizeof narrow);
        sums += rounded;
      }
#undef ELEMENTS
      to->scales[at] = peak * (1.0f / 32767);
      to->sums[at] = __builtin_reduce_add(sums);
    }
    stage_rows(to->staged + row * QK_STAGED_PITCH, &view, (const char *)whole + sizeof whole, 1, to->k, &(qk_staging){0},
               2, false, false);
  }
}

typedef struct scaled_strip {
  const qk_scaled_rows *a;
  const char *b; /* In the panel, or widened in scratch memory. */
  size_t groups;
  reals (*scales)[PANEL_VECTORS]; /* For each group. */
  ints (*zeros)[PANEL_VECTORS];
  float *sums;
  size_t pitch;
} scaled_strip;

INLINE void scaled_tile(const scaled_strip *s, size_t row, size_t rows, size_t vector, size_t vectors, int format) {
  const qk_scaled_rows *a = s->a;
  const size_t quad_bytes = format == WIDENED          ? 2 * TILE_VECTORS * VECTOR_BYTES
                            : format == PACKED_NIBBLES ? QUAD_BYTES / 2
                                                       : QUAD_BYTES;
  const size_t all_quads = qk_round_up(a->k, 8) / 4, group_quads = a->group / 4, pitch = s->pitch;
  float *out = s->sums + row * pitch + vector * LANES;
  _Pragma("nounroll") for (size_t group = 0, quad = 0; group < s->groups; group++, quad += group_quads) {
    const size_t at = row * QK_MAX_GROUPS + group;
    tile_sums sums;
    EACH_ROW EACH_VECTOR
      sums[r][v] = format == WIDENED ? (ints)0 : s->zeros[group][vector + v] * -a->sums[at + r * QK_MAX_GROUPS];
    accumulate(sums, a->staged + row * QK_STAGED_PITCH + 4 * quad, s->b + quad * quad_bytes,
               qk_min(group_quads, all_quads - quad), rows, vectors, format);
    EACH_ROW EACH_VECTOR {
      const reals scale = s->scales[group][vector + v] * a->scales[at + r * QK_MAX_GROUPS];
      float *sum = out + r * pitch + v * LANES;
      store(sum, multiply_add(CONVERT(reals, sums[r][v]), scale, load(sum)));
    }
  }
}

INLINE void scaled_panel(const qk_scaled_rows *a, const qk_blocked_panel *b, size_t first_k, float *sums, size_t pitch,
                         qk_integer_scratch *scratch, bool nibbles) {
  reals scales[QK_MAX_GROUPS][PANEL_VECTORS];
  ints zeros[QK_MAX_GROUPS][PANEL_VECTORS];
  const size_t quad_bytes = nibbles ? QUAD_BYTES / 2 : QUAD_BYTES, quads = qk_round_up(a->k, 8) / 4;
  const char *weights = b->weights + first_k / 4 * quad_bytes;
  scaled_strip s = {a, weights, qk_ceil_div(a->k, a->group), scales, zeros, sums, pitch};
  for (size_t group = 0, block = first_k / b->block, within = first_k % b->block; group < s.groups; group++) {
    UNROLLED for (size_t v = 0; v < PANEL_VECTORS; v++) {
      const size_t at = block * QK_INTEGER_PANEL + v * LANES;
      scales[group][v] = load_real(b->scales, b->half_scales, (ptrdiff_t)at);
      zeros[group][v] = b->zeros ? load_ints((const char *)b->zeros + at, QK_INT8, LANES) : (ints)(nibbles ? 8 : 0);
    }
    if ((within += a->group) == b->block) within = 0, block++;
  }
  const int packed = nibbles ? PACKED_NIBBLES : PACKED_BYTES;
  if (a->rows == 1) return scaled_tile(&s, 0, 1, 0, PANEL_VECTORS, packed);
  if (a->rows == FEW_ROWS) return scaled_tile(&s, 0, FEW_ROWS, 0, PANEL_VECTORS, packed);

  s.b = scratch->strip;
  prefetcher ahead = prefetcher_of(b->upcoming, quads * quad_bytes, a->rows, PANEL_VECTORS / TILE_VECTORS);
  for (size_t vector = 0; vector < PANEL_VECTORS; vector += TILE_VECTORS) {
    for (size_t group = 0, quad = 0; group < s.groups; group++, quad += a->group / 4) {
      ints pairs[TILE_VECTORS];
      UNROLLED for (size_t v = 0; v < TILE_VECTORS; v++)
        pairs[v] = arranged((zeros[group][vector + v] & 0xffff) | zeros[group][vector + v] << 16);
      widen_strip(scratch->strip + quad * 2 * TILE_VECTORS * VECTOR_BYTES,
                  weights + quad * quad_bytes + vector * VECTOR_BYTES, qk_min(a->group / 4, quads - quad), pairs, nibbles);
    }
#define TILE(rows) prefetch_share(&ahead), scaled_tile(&s, row, rows, vector, TILE_VECTORS, WIDENED)
    EACH_TILE(a->rows, TILE)
#undef TILE
  }
}

static void scaled_gemm(const qk_scaled_rows *given, const qk_blocked_panel *b, size_t first_k, float *sums,
                        size_t pitch, qk_integer_scratch *scratch) {
  const qk_scaled_rows a = *given; /* A copy, which the stores cannot alias. */
  if (b->nibbles) scaled_panel(&a, b, first_k, sums, pitch, scratch, true);
  else scaled_panel(&a, b, first_k, sums, pitch, scratch, false);
}
