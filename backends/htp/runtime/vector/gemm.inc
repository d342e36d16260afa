/* The GEMM's inner loops. Each sum grows in the order of K, so tiling never changes a result. */

enum { PANEL_VECTORS = QK_PANEL_WIDTH / LANES, MOST_VECTORS = 4 * TILE_PANELS * PANEL_VECTORS };

#ifndef PIN
#define PIN(vector) (void)0
#endif

typedef struct tile {
  size_t k, panel_stride, start_pitch, sums_pitch;
  const float *a, *start;
  const void *b;
  /* This tile's share of the panels that come next. It is prefetched a little at a time, at the pace of K. */
  uintptr_t upcoming, upcoming_stride, prefetch_step;
  float *sums;
  bool finishes;
  qk_register_epilogue epilogue;
} tile;

/* Few rows take this many times the panels, or each multiplication would wait for the one before it. */
#define BREADTH(rows) (TILE_ROWS < 4 || (rows) > 2 ? 1 : 4 / (rows))

#define EACH_SUM UNROLLED for (size_t r = 0; r < rows; r++) UNROLLED for (size_t v = 0; v < vectors; v++)

/* `rows`, `panels` and `half` are constants, so the sums live in registers. */
INLINE void gemm_tile(const tile *t, size_t rows, size_t panels, bool half) {
  reals sums[TILE_ROWS][MOST_VECTORS];
  const size_t vectors = panels * PANEL_VECTORS, element = half ? 2 : 4;
  EACH_SUM sums[r][v] = load(t->start + r * t->start_pitch + v * LANES);
  if (t->finishes) {
    UNROLLED for (size_t r = 0; r < rows; r++) {
      __builtin_prefetch(t->epilogue.out + r * t->epilogue.out_pitch, 1);
      if (t->epilogue.addend) __builtin_prefetch(t->epilogue.addend + (ptrdiff_t)r * t->epilogue.addend_pitch);
    }
  }

  const float *a = t->a, *end = a + t->k;
  const char *b = t->b;
  const size_t panel_stride = t->panel_stride, upcoming_stride = t->upcoming_stride, prefetch_step = t->prefetch_step;
  uintptr_t upcoming = t->upcoming;
#define STEP(step)                                                                                              \
  {                                                                                                          \
    reals weights[MOST_VECTORS];                                                              \
    UNROLLED for (size_t v = 0; v < vectors; v++) {                                                          \
      size_t at = v / PANEL_VECTORS * panel_stride + (step) * QK_PANEL_WIDTH + v % PANEL_VECTORS * LANES;       \
      weights[v] = load_real(b, half, (ptrdiff_t)at);                                                    \
    }                                                                                                        \
    EACH_SUM sums[r][v] = multiply_add(splat(a[r * QK_BLOCK_PITCH + (step)]), weights[v], sums[r][v]);       \
    EACH_SUM PIN(sums[r][v]);                                                                                \
  }
  enum { STEPS = TILE_ROWS > 8 ? 2 : 4 };
  for (; end - a >= STEPS; a += STEPS, b += STEPS * QK_PANEL_WIDTH * element) {
    UNROLLED for (size_t step = 0; step < STEPS; step++) {
      if (step * QK_PANEL_WIDTH * element % CACHE_LINE == 0) {
        UNROLLED for (size_t p = 0; p < panels; p++) __builtin_prefetch((void *)(upcoming + p * upcoming_stride), 0, 2);
        upcoming += prefetch_step;
      }
      STEP(step)
    }
  }
  _Pragma("nounroll") for (; a < end; a++, b += QK_PANEL_WIDTH * element) STEP(0)
#undef STEP

  float *out = t->sums;
  const size_t sums_pitch = t->sums_pitch;
  const qk_register_epilogue epilogue = t->epilogue; /* A copy, which the stores cannot alias. */
  /* Only the common tiles have an epilogue of their own, which is most of their code. */
  if (4 * rows > 3 * TILE_ROWS && t->finishes && !epilogue.activation) {
    EACH_SUM finish_vector(&epilogue, r, v * LANES, sums[r][v]);
    return;
  }
  EACH_SUM store(out + r * sums_pitch + v * LANES, sums[r][v]);
  if (t->finishes) finish(&t->epilogue, out, sums_pitch, rows, vectors * LANES);
}

#undef EACH_SUM

INLINE void gemm_rows(const tile *t, size_t rows, size_t panels, bool half) {
#define CASE(n) \
  case n: if (n <= TILE_ROWS) gemm_tile(t, n <= TILE_ROWS ? n : 1, panels, half); break;
  switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12) }
#undef CASE
}

INLINE void gemm_panels(const tile *t, size_t rows, size_t panels, bool half) {
  if (panels == 1) gemm_rows(t, rows, 1, half);
  else if (panels == TILE_PANELS) gemm_rows(t, rows, TILE_PANELS, half);
  else if (BREADTH(1) > 1 && rows == 1) gemm_tile(t, 1, BREADTH(1) * TILE_PANELS, half);
  else if (BREADTH(2) > 1) gemm_tile(t, 2, BREADTH(2) * TILE_PANELS, half);
}

OUT_OF_LINE void gemm_any_tile(const tile *t, size_t rows, size_t panels, bool half) {
  half ? gemm_panels(t, rows, panels, true) : gemm_panels(t, rows, panels, false);
}

static void gemm(const qk_block *block, qk_scratch *scratch) {
  const bool stored_half = block->b_dtype == QK_FLOAT16, widened = stored_half && block->rows > WIDEN_ABOVE_ROWS;
  const size_t element = stored_half ? 2 : 4, panel_bytes = block->panel_stride * element;
  const size_t strip = block->k * QK_PANEL_WIDTH, tiles = qk_ceil_div(block->rows, TILE_ROWS);
  /* Tiles of nearly equal height: a last one of a single row would leave the multipliers idle. */
  const size_t least_rows = block->rows / tiles, taller_tiles = block->rows % tiles;
  const size_t broadest = BREADTH(block->rows) * TILE_PANELS;
  const size_t prefetch_step = qk_ceil_div(widened ? CACHE_LINE / 2 : CACHE_LINE, tiles);
  const size_t share_bytes = strip * element / tiles;
  for (size_t panel = 0, panels; panel < block->panels; panel += panels) {
    panels = block->panels - panel >= broadest ? broadest : qk_min(block->panels - panel, TILE_PANELS);
    const char *b = (const char *)block->b + panel * panel_bytes;
    const char *following = panel + panels < block->panels ? b + panels * panel_bytes : block->upcoming;
    tile t = {block->k, block->panel_stride, block->start_pitch, block->sums_pitch, .b = b,
              .upcoming = (uintptr_t)following, panel_bytes, prefetch_step};
    if ((t.finishes = block->registers)) {
      t.epilogue = *block->registers;
      qk_skip_columns(&t.epilogue, panel * QK_PANEL_WIDTH);
    }
    if (widened) {
      qk_view stored = {(void *)b, QK_FLOAT16, 0, (ptrdiff_t)block->panel_stride, 1};
      widen(scratch->b, strip, &stored, panels, strip);
      t.b = scratch->b;
      t.panel_stride = strip;
    }
    for (size_t i = 0, row = 0; i < tiles; i++, t.upcoming += share_bytes) {
      size_t rows = least_rows + (i < taller_tiles);
      t.a = block->a + row * QK_BLOCK_PITCH;
      t.start = block->start + row * block->start_pitch + panel * QK_PANEL_WIDTH;
      t.sums = block->sums + row * block->sums_pitch + panel * QK_PANEL_WIDTH;
      gemm_any_tile(&t, rows, panels, stored_half && !widened);
      row += rows;
      if (t.finishes) qk_skip_rows(&t.epilogue, rows);
    }
  }
}

INLINE void dequantize_panel(float *to, const qk_blocked_panel *panel, size_t first, size_t count, bool nibbles) {
  typedef int8_t lane_bytes __attribute__((ext_vector_type(LANES), aligned(1)));
  const size_t per_lane = nibbles ? 8 : 4;
  for (size_t k = 0; k < count; k += per_lane) {
    const char *packed = panel->weights + (first + k) / per_lane * 4 * QK_INTEGER_PANEL;
    const size_t block = (first + k) / panel->block * QK_INTEGER_PANEL;
    for (size_t column = 0; column < QK_INTEGER_PANEL; column += LANES) {
      const reals scale = load_real(panel->scales, panel->half_scales, (ptrdiff_t)(block + column));
      const ints zero = panel->zeros ? CONVERT(ints, *(const lane_bytes *)(panel->zeros + block + column)) : (ints)(nibbles ? 8 : 0);
      ints lanes;
      qk_copy(&lanes, packed + 4 * column, sizeof lanes);
      float *out = to + (column / QK_PANEL_WIDTH * QK_BLOCK_K + k) * QK_PANEL_WIDTH + column % QK_PANEL_WIDTH;
      UNROLLED for (int row = 0; row < (int)per_lane; row++) {
        const ints stored = nibbles ? lanes >> (row % 4 * 8 + row / 4 * 4) & 15 : lanes << (24 - row % 4 * 8) >> 24;
        store(out + row * QK_PANEL_WIDTH, CONVERT(reals, stored - zero) * scale);
      }
    }
  }
}

static void dequantize(float *to, const qk_blocked_panel *panel, size_t first, size_t count) {
  panel->nibbles ? dequantize_panel(to, panel, first, count, true) : dequantize_panel(to, panel, first, count, false);
}
