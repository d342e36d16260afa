/* The integer GEMM on tiles of bytes. A panel's quads are the rows of two tiles, so weights are read where they lie. */

enum { BYTE_STEP = ROW_BYTES * QK_INTEGER_PANEL, HIGH_PLANE = QK_PAIRS_K };

static void split_int16(char *staged, size_t rows, size_t k) {
  for (; rows; rows--, staged += QK_STAGED_PITCH) {
    for (size_t i = 0; i < k; i += ROW_BYTES) {
      const ushorts even = AS(ushorts, ALIGNED(staged + i)), odd = AS(ushorts, ALIGNED(staged + HIGH_PLANE + i));
      ALIGNED(staged + i) = AS(ints, (even & 0xff) | odd << 8);
      ALIGNED(staged + HIGH_PLANE + i) = AS(ints, even >> 8 | (odd & 0xff00));
    }
  }
}

/* The upper and the lower tiles' sums. They are rows that follow each other, or the two bytes of the same rows. */
typedef struct integer_products {
  int32_t values[2 * QK_TILE_SIDE][QK_INTEGER_PANEL];
  size_t row, rows, finished;
} integer_products;

INLINE void add_to_sums(const qk_integer_block *block, integer_products *p, size_t count, bool as_bytes) {
  const size_t end = qk_min(p->finished + count, p->rows);
  _Pragma("nounroll") for (size_t row = p->finished; row < end; row++) {
    UNROLLED for (size_t column = 0; column < QK_INTEGER_PANEL; column += LANES) {
      const size_t at = (p->row + row) * block->pitch + column;
      ints sums = ALIGNED(&p->values[row][column]);
      if (!as_bytes) sums += ALIGNED(&p->values[QK_TILE_SIDE + row][column]) << 8;
      if (block->high) ALIGNED(block->high + at) = (block->b_sums ? (ints)0 : ALIGNED(block->high + at)) + (sums >> 16);
      sums += block->b_sums ? load_vector(block->b_sums + column) * -block->a_zero : ALIGNED(block->sums + at);
      ALIGNED(block->sums + at) = sums;
    }
  }
  p->finished = end;
}

INLINE void multiply_panel(const qk_integer_block *block, const char *last_step, bool as_bytes) {
  const size_t band_rows = as_bytes ? 2 * QK_TILE_SIDE : QK_TILE_SIDE, steps = qk_ceil_div(block->k, ROW_BYTES);
  const size_t prefetches = qk_ceil_div(BYTE_STEP / CACHE_LINE, qk_ceil_div(block->rows, band_rows));
  uintptr_t upcoming = (uintptr_t)block->upcoming;
  _Alignas(ROW_BYTES) integer_products p;
  p.row = p.rows = p.finished = 0;
  for (size_t row = 0; row < block->rows; row += band_rows) {
    const char *a = block->a + row * QK_STAGED_PITCH;
    const bool has_lower = !as_bytes || block->rows - row > QK_TILE_SIDE;
    zero_tile(0), zero_tile(1), zero_tile(2), zero_tile(3);
    for (size_t step = 0; step < steps; step++, a += ROW_BYTES) {
      const char *b = step + 1 < steps ? block->b + step * BYTE_STEP : last_step;
      load_tile(UPPER_A, a, QK_STAGED_PITCH);
      load_tile(LEFT_B, b, QUAD_BYTES);
      multiply_unsigned(0, UPPER_A, LEFT_B);
      load_tile(RIGHT_B, b + ROW_BYTES, QUAD_BYTES);
      multiply_unsigned(1, UPPER_A, RIGHT_B);
      if (has_lower) {
        load_tile(LOWER_A, a + (as_bytes ? QK_TILE_SIDE * QK_STAGED_PITCH : HIGH_PLANE), QK_STAGED_PITCH);
        if (as_bytes) multiply_unsigned(2, LOWER_A, LEFT_B), multiply_unsigned(3, LOWER_A, RIGHT_B);
        else multiply_signed(2, LOWER_A, LEFT_B), multiply_signed(3, LOWER_A, RIGHT_B);
      }
      prefetch_lines(&upcoming, prefetches);
      add_to_sums(block, &p, qk_ceil_div(band_rows, steps), as_bytes);
    }
    store_tile(0, p.values[0], QUAD_BYTES), store_tile(1, p.values[0] + LANES, QUAD_BYTES);
    if (has_lower) store_tile(2, p.values[QK_TILE_SIDE], QUAD_BYTES), store_tile(3, p.values[QK_TILE_SIDE] + LANES, QUAD_BYTES);
    p.row = row, p.rows = qk_min(block->rows - row, band_rows), p.finished = 0;
  }
  add_to_sums(block, &p, band_rows, as_bytes);
}

static void integer_gemm(const qk_integer_block *given, qk_integer_scratch *scratch) {
  const qk_integer_block block = *given; /* A copy, which the stores cannot alias. */
  /* A is padded with zeros. A tile may take any weights there, but must not read past the tensor for them. */
  const size_t whole = (block.k - 1) / ROW_BYTES * ROW_BYTES, rest = qk_round_up(block.k - whole, 4);
  const char *last_step = block.b + whole * QK_INTEGER_PANEL;
  if (rest < ROW_BYTES) last_step = qk_copy(scratch->strip, last_step, rest * QK_INTEGER_PANEL);
  tile_shapes found;
  claim_tiles(QK_TILE_SIDE, ROW_BYTES, &found);
  block.a_as_bytes ? multiply_panel(&block, last_step, true) : multiply_panel(&block, last_step, false);
  release_tiles(&found);
}
