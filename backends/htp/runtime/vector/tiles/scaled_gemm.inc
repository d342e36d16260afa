/* Float activations times quantized weights, as in integer/scaled_gemm.inc. A tile's sums are one group's. */

/* Some of a 4-bit panel as signed bytes, less the zero points at `place`. */
INLINE void unpack_group(char *to, const char *nibbles, size_t k, const qk_blocked_panel *b, size_t place) {
  typedef int8_t lane_bytes __attribute__((ext_vector_type(LANES), aligned(1)));
  UNROLLED for (size_t column = 0; column < QK_INTEGER_PANEL; column += LANES) {
    const ints zero = b->zeros ? CONVERT(ints, *(const lane_bytes *)(b->zeros + place + column)) & 0xff : (ints)8;
    for (size_t quad = 0; quad < k / 4; quad += 2) {
      const ints packed = load_vector(nibbles + quad / 2 * QUAD_BYTES + 4 * column);
      UNROLLED for (int half = 0; half < 2; half++)
        ALIGNED(to + (quad + (size_t)half) * QUAD_BYTES + 4 * column) =
            AS(ints, AS(chars, packed >> 4 * half & 0x0f0f0f0f) - AS(chars, zero * 0x01010101));
    }
  }
}

/* A group's sums for one tile of rows. They are scaled and added while the next are being computed. */
typedef struct group_products {
  int32_t low[QK_TILE_SIDE][QK_INTEGER_PANEL], high[QK_TILE_SIDE][QK_INTEGER_PANEL];
  reals scales[2];
  const float *row_scales;
  float *totals;
  size_t rows;
} group_products;

INLINE void add_scaled(const group_products *p, size_t pitch) {
  const reals scales[] = {p->scales[0], p->scales[1]};
  const float *row_scales = p->row_scales;
  float *totals = p->totals;
  _Pragma("nounroll") for (size_t row = 0, rows = p->rows; row < rows; row++, totals += pitch) {
    UNROLLED for (size_t v = 0; v < 2; v++) {
      const ints sums = ALIGNED(&p->low[row][v * LANES]) + (ALIGNED(&p->high[row][v * LANES]) << 8);
      const reals scale = scales[v] * row_scales[row * QK_MAX_GROUPS];
      store(totals + v * LANES, multiply_add(CONVERT(reals, sums), scale, load(totals + v * LANES)));
    }
  }
}

static void scaled_gemm(const qk_scaled_rows *given_a, const qk_blocked_panel *given_b, size_t first_k, float *sums,
                        size_t pitch, qk_integer_scratch *scratch) {
  const qk_scaled_rows a = *given_a; /* Copies, which the stores cannot alias. */
  const qk_blocked_panel b = *given_b;
  const size_t depth = qk_min(a.group, ROW_BYTES), groups = qk_ceil_div(a.k, a.group);
  const char *weights = b.weights + (first_k * QK_INTEGER_PANEL >> b.nibbles);
  reals scales[QK_PAIRS_K / QK_LEAST_TILE_GROUP][2];
  for (size_t group = 0, k = 0; group < groups; group++, k += a.group) {
    const size_t place = (first_k + k) / b.block * QK_INTEGER_PANEL;
    UNROLLED for (size_t v = 0; v < 2; v++) scales[group][v] = load_real(b.scales, b.half_scales, (ptrdiff_t)(place + v * LANES));
    if (b.nibbles) unpack_group(scratch->unpacked + k * QK_INTEGER_PANEL, weights + k * QK_INTEGER_PANEL / 2, qk_min(a.group, a.k - k), &b, place);
  }
  if (b.nibbles) weights = scratch->unpacked;

  const size_t prefetches = qk_ceil_div((a.group * QK_INTEGER_PANEL >> b.nibbles) / CACHE_LINE, qk_ceil_div(a.rows, QK_TILE_SIDE));
  uintptr_t upcoming = (uintptr_t)b.upcoming;
  group_products p;
  p.scales[0] = p.scales[1] = 0, p.row_scales = p.totals = NULL, p.rows = 0;
  tile_shapes found;
  claim_tiles(QK_TILE_SIDE, depth, &found);
  for (size_t row = 0; row < a.rows; row += QK_TILE_SIDE) {
    const char *rows = a.staged + row * QK_STAGED_PITCH;
    for (size_t group = 0, k = 0; group < groups; group++) {
      zero_tile(0), zero_tile(1), zero_tile(2), zero_tile(3);
      for (const size_t end = qk_min(k + a.group, a.k); k < end; k += depth) {
        load_tile(UPPER_A, rows + k, QK_STAGED_PITCH), load_tile(LEFT_B, weights + k * QK_INTEGER_PANEL, QUAD_BYTES);
        multiply_unsigned(0, UPPER_A, LEFT_B);
        load_tile(RIGHT_B, weights + k * QK_INTEGER_PANEL + ROW_BYTES, QUAD_BYTES);
        multiply_unsigned(1, UPPER_A, RIGHT_B);
        load_tile(LOWER_A, rows + HIGH_PLANE + k, QK_STAGED_PITCH);
        multiply_signed(2, LOWER_A, LEFT_B), multiply_signed(3, LOWER_A, RIGHT_B);
      }
      prefetch_lines(&upcoming, prefetches);
      add_scaled(&p, pitch);
      p.scales[0] = scales[group][0], p.scales[1] = scales[group][1];
      p.row_scales = a.scales + row * QK_MAX_GROUPS + group;
      p.totals = sums + row * pitch, p.rows = qk_min(a.rows - row, QK_TILE_SIDE);
      store_tile(0, p.low[0], QUAD_BYTES), store_tile(1, p.low[0] + LANES, QUAD_BYTES);
      store_tile(2, p.high[0], QUAD_BYTES), store_tile(3, p.high[0] + LANES, QUAD_BYTES);
    }
  }
  release_tiles(&found);
  add_scaled(&p, pitch);
}
