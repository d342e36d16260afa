/* The float16 GEMM on tiles of bfloat16. A float16 has 11 significant bits and a bfloat16 has 8, so each operand is
 * split into a high and a low part that add up to it exactly. A product is then four exact ones, summed in float32.
 *
 * A lane holds two steps of K that are 16 apart, so splitting moves nothing between lanes. */

enum {
  BAND_ROWS = 2 * QK_TILE_SIDE,
  A_PITCH = QK_BLOCK_PITCH * sizeof(float),
  STEP_BYTES = 4 * TILE_BYTES, /* Of split weights: the left panel's high and low tiles, and then the right one's. */
  STEPS_AHEAD = 2              /* A tile cannot be loaded until its stores have reached the cache. */
};
_Static_assert(QK_BLOCK_K / QK_SPLIT_K * STEP_BYTES <= sizeof((qk_scratch *)0)->b, "a strip fits");

INLINE reals high_part(reals x) { return AS(reals, AS(bits, x) & 0xffff0000); }

/* The upper halves of two floats, in one lane. */
INLINE ints paired(reals x, reals y) {
#ifdef QK_PORTABLE_MODELS
  return AS(ints, AS(bits, x) >> 16 | AS(bits, high_part(y)));
#else
  const __m512i upper = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
  __mmask64 lower = 0x3333333333333333;
  __asm__("" : "+k"(lower)); /* Or the compiler makes this one shuffle a slower one. */
  return AS(ints, _mm512_mask_shuffle_epi8(AS(__m512i, y), lower, AS(__m512i, x), upper));
#endif
}

/* The low part of an infinity is NaN, which marks every sum that it enters. */
INLINE void split(void *high, void *low, reals x, reals y) {
  ALIGNED(high) = paired(x, y);
  ALIGNED(low) = paired(x - high_part(x), y - high_part(y));
}

INLINE reals joined(bits high, bits low) {
  return AS(reals, low) == AS(reals, low) ? AS(reals, high) + AS(reals, low) : AS(reals, high);
}

static void split_rows(float *a, size_t rows, size_t k) {
  for (; rows; rows--, a += QK_BLOCK_PITCH) {
    size_t i = 0;
    for (; i + QK_SPLIT_K <= k; i += QK_SPLIT_K) split(a + i, a + i + LANES, load(a + i), load(a + i + LANES));
    if (i == k) continue;
    const ints second = first_lanes(qk_max(k - i, LANES) - LANES);
    split(a + i, a + i + LANES, first_lanes(k - i) ? load(a + i) : splat(0), second ? load(a + i + LANES) : splat(0));
  }
}

static void join_rows(float *a, size_t rows, size_t k) {
  for (; rows; rows--, a += QK_BLOCK_PITCH) {
    for (size_t i = 0; i < k; i += QK_SPLIT_K) {
      const bits high = AS(bits, load(a + i)), low = AS(bits, load(a + i + LANES));
      store(a + i, joined(high << 16, low << 16));
      store(a + i + LANES, joined(high & 0xffff0000, low & 0xffff0000));
    }
  }
}

/* One or two panels of B. The first band of rows splits them, a little ahead of its own need. */
typedef struct strip {
  const uint16_t *panels;
  size_t count, panel_stride, k;
  char *parts;
  size_t ring;         /* A mask on the number of a step. With one band only, a few steps' room is used in turn. */
  uintptr_t upcoming[4]; /* Memory is quicker in several streams: each half of each of the next two panels. */
  size_t prefetches; /* Lines, for each quarter of a step. */
} strip;

/* Splits eight of the sixteen pairs of rows that a step has in a panel. */
INLINE void split_weights(const strip *s, size_t step, size_t panel, size_t first) {
  const uint16_t *from = s->panels + panel * s->panel_stride + step * QK_SPLIT_K * LANES;
  char *to = s->parts + (step & s->ring) * STEP_BYTES + panel * 2 * TILE_BYTES;
  const size_t left = s->k - step * QK_SPLIT_K;
#define WEIGHTS(k) load_real(from, true, (ptrdiff_t)(k) * LANES)
#define SPLIT(x, y) split(to + k * ROW_BYTES, to + TILE_BYTES + k * ROW_BYTES, x, y)
  if (left >= QK_SPLIT_K) {
    UNROLLED for (size_t k = first; k < first + 8; k++) SPLIT(WEIGHTS(k), WEIGHTS(k + 16));
  } else {
    _Pragma("nounroll") for (size_t k = first; k < first + 8; k++)
      SPLIT(k < left ? WEIGHTS(k) : splat(0), k + 16 < left ? WEIGHTS(k + 16) : splat(0));
  }
#undef SPLIT
#undef WEIGHTS
}

/* A band's products with a strip. They are added to the block's sums while the next band's are being computed. */
typedef struct products {
  float values[BAND_ROWS][2 * LANES];
  qk_block block; /* Just this band and strip. */
  qk_register_epilogue epilogue;
  size_t finished; /* Rows. */
} products;

/* Where a product is NaN, an operand was not finite. The vector unit then finds the true value, and no other changes. */
OUT_OF_LINE void recompute_non_finite(products *p) {
  static const float zeros[2 * LANES];
  float direct[BAND_ROWS][2 * LANES];
  qk_block block = p->block;
  block.start = zeros, block.start_pitch = 0, block.sums = direct[0], block.sums_pitch = 2 * LANES, block.registers = NULL;
  join_rows((float *)block.a, block.rows, block.k);
  qk_isa_avx512.gemm(&block, NULL); /* So few rows need no scratch memory. */
  split_rows((float *)block.a, block.rows, block.k);
  for (size_t row = 0; row < block.rows; row++) {
    for (size_t column = 0; column < block.panels * LANES; column += LANES) {
      const reals x = load(&p->values[row][column]);
      store(&p->values[row][column], x == x ? x : load(&direct[row][column]));
    }
  }
}

INLINE void finish_panels(products *p, size_t end, size_t panels, uint32_t activation) {
  const qk_block block = p->block; /* Copies, which the stores cannot alias. */
  const qk_register_epilogue epilogue = p->epilogue;
  _Pragma("nounroll") for (size_t row = p->finished; row < end; row++) {
    const reals left = load(p->values[row]), right = load(p->values[row] + (panels - 1) * LANES);
    if (__builtin_expect(__builtin_reduce_or(left + right != left + right), 0)) recompute_non_finite(p);
    UNROLLED for (size_t column = 0; column < panels * LANES; column += LANES) {
      const reals sum = load(block.start + row * block.start_pitch + column) + load(p->values[row] + column);
      if (activation || block.registers) activate_vector(&epilogue, row, column, sum, activation);
      else store(block.sums + row * block.sums_pitch + column, sum);
    }
  }
}

OUT_OF_LINE void finish_rows(products *p, size_t count) {
  const size_t end = qk_min(p->finished + count, p->block.rows);
#define FINISH(activation) p->block.panels == 2 ? finish_panels(p, end, 2, activation) : finish_panels(p, end, 1, activation)
  EACH_ACTIVATION(p->block.registers ? p->epilogue.activation : QK_NO_ACTIVATION, FINISH)
#undef FINISH
  p->finished = end;
}

/* The work that goes between multiplications, while the matrix unit is busy. `quarter` is of a step. */
INLINE void feed(strip *s, size_t step, size_t quarter, bool wide, bool splits) {
  prefetch_lines(&s->upcoming[quarter], s->prefetches);
  if (splits && (wide || quarter < 2) && (step + STEPS_AHEAD) * QK_SPLIT_K < s->k)
    split_weights(s, step + STEPS_AHEAD, quarter / 2, quarter % 2 * 8);
}

enum { HIGH, LOW };
#define LOAD_A(tile, rows, part) load_tile(tile, a + (rows) * QK_BLOCK_PITCH + (part) * LANES, A_PITCH)
#define LOAD_B(left, right, part)                      \
  load_tile(left, b + (part) * TILE_BYTES, ROW_BYTES); \
  if (wide) load_tile(right, b + (2 + (part)) * TILE_BYTES, ROW_BYTES)

/* One step, for a band of two tiles of rows. Only one operand changes between terms. */
INLINE void multiply_tall(strip *s, size_t step, const float *a, const char *b, bool wide, bool splits) {
#define LOAD_BAND(part) LOAD_A(UPPER_A, 0, part); LOAD_A(LOWER_A, QK_TILE_SIDE, part)
#define TERM(quarter)                                                  \
  multiply_bfloats(0, UPPER_A, LEFT_B);                                \
  if (wide && quarter % 2 == 0) multiply_bfloats(1, UPPER_A, RIGHT_B); \
  multiply_bfloats(2, LOWER_A, LEFT_B);                                \
  if (wide && quarter % 2 == 1) multiply_bfloats(1, UPPER_A, RIGHT_B); \
  if (wide) multiply_bfloats(3, LOWER_A, RIGHT_B);                     \
  feed(s, step, quarter, wide, splits)
  LOAD_BAND(HIGH);
  LOAD_B(LEFT_B, RIGHT_B, HIGH);
  TERM(0);
  LOAD_BAND(LOW);
  TERM(1);
  LOAD_B(LEFT_B, RIGHT_B, LOW);
  TERM(2);
  LOAD_BAND(HIGH);
  TERM(3);
#undef TERM
#undef LOAD_BAND
}

/* The same terms in the same order, for one tile of rows. The idle registers hold the low parts. */
INLINE void multiply_flat(strip *s, size_t step, const float *a, const char *b, bool wide, bool splits) {
#define TERM(quarter, rows, left, right)      \
  multiply_bfloats(0, rows, left);            \
  if (wide) multiply_bfloats(1, rows, right); \
  feed(s, step, quarter, wide, splits)
  LOAD_A(UPPER_A, 0, HIGH);
  LOAD_B(LEFT_B, RIGHT_B, HIGH);
  TERM(0, UPPER_A, LEFT_B, RIGHT_B);
  LOAD_A(LOWER_A, 0, LOW);
  TERM(1, LOWER_A, LEFT_B, RIGHT_B);
  LOAD_B(2, 3, LOW);
  TERM(2, LOWER_A, 2, 3);
  TERM(3, UPPER_A, 2, 3);
#undef TERM
}

#undef LOAD_B
#undef LOAD_A

/* `tall`, `wide` and `splits` are constants. `earlier` is finished along the way, and then takes these products. */
INLINE void multiply_band(strip *given, const float *a, products *earlier, bool tall, bool wide, bool splits) {
  strip s = *given; /* A copy, which the stores cannot alias. */
  const size_t steps = qk_ceil_div(s.k, QK_SPLIT_K), share = qk_ceil_div(BAND_ROWS, steps);
  for (size_t step = 0; splits && step < qk_min(STEPS_AHEAD, steps); step++)
    _Pragma("nounroll") for (size_t part = 0; part < 2 * s.count; part++) split_weights(&s, step, part / 2, part % 2 * 8);
  zero_tile(0), zero_tile(1), zero_tile(2), zero_tile(3);
  for (size_t step = 0; step < steps; step++, a += QK_SPLIT_K) {
    const char *b = s.parts + (step & s.ring) * STEP_BYTES;
    tall ? multiply_tall(&s, step, a, b, wide, splits) : multiply_flat(&s, step, a, b, wide, splits);
    if (earlier->finished < earlier->block.rows) finish_rows(earlier, share);
  }
  *given = s;
  store_tile(0, earlier->values[0], sizeof earlier->values[0]);
  if (wide) store_tile(1, earlier->values[0] + LANES, sizeof earlier->values[0]);
  if (tall) store_tile(2, earlier->values[QK_TILE_SIDE], sizeof earlier->values[0]);
  if (tall && wide) store_tile(3, earlier->values[QK_TILE_SIDE] + LANES, sizeof earlier->values[0]);
}

INLINE void multiply_any_band(strip *s, const float *a, products *earlier, bool tall, bool splits) {
  if (s->count == 2) tall ? multiply_band(s, a, earlier, true, true, splits) : multiply_band(s, a, earlier, false, true, splits);
  else tall ? multiply_band(s, a, earlier, true, false, splits) : multiply_band(s, a, earlier, false, false, splits);
}

/* Says which band and strip of a block the products are. */
INLINE void place_products(products *p, const qk_block *block, const strip *s, size_t row, size_t column) {
  p->block = *block, p->finished = 0;
  p->block.rows = qk_min(block->rows - row, BAND_ROWS), p->block.panels = s->count;
  p->block.a += row * QK_BLOCK_PITCH, p->block.b = s->panels;
  p->block.start += row * block->start_pitch + column, p->block.sums += row * block->sums_pitch + column;
  if (!block->registers) return;
  p->epilogue = *block->registers;
  qk_skip_rows(&p->epilogue, row), qk_skip_columns(&p->epilogue, column);
}

static void gemm(const qk_block *block, qk_scratch *scratch) {
  const size_t bands = qk_ceil_div(block->rows, BAND_ROWS), panel_bytes = block->panel_stride * sizeof(uint16_t);
  _Alignas(ROW_BYTES) products p;
  p.block.rows = p.finished = 0;
  tile_shapes found;
  claim_tiles(block->rows, ROW_BYTES, &found);
  for (size_t panel = 0; panel < block->panels; panel += 2) {
    strip s = {(const uint16_t *)block->b + panel * block->panel_stride, qk_min(block->panels - panel, 2),
               block->panel_stride, block->k, (char *)scratch->b, .ring = bands > 1 ? SIZE_MAX : 3};
    const uintptr_t next = panel + 2 < block->panels ? (uintptr_t)s.panels + 2 * panel_bytes : (uintptr_t)block->upcoming;
    UNROLLED for (size_t i = 0; i < 4; i++) s.upcoming[i] = next + i / 2 * panel_bytes + i % 2 * block->k * LANES;
    s.prefetches = qk_ceil_div(QK_SPLIT_K / 2 * LANES * sizeof(uint16_t) / CACHE_LINE, bands);
    for (size_t row = 0; row < block->rows; row += BAND_ROWS) {
      float *a = (float *)block->a + row * QK_BLOCK_PITCH;
      const bool tall = block->rows - row > QK_TILE_SIDE;
      if (!panel) split_rows(a, qk_min(block->rows - row, BAND_ROWS), block->k);
      row ? multiply_any_band(&s, a, &p, tall, false) : multiply_any_band(&s, a, &p, tall, true);
      place_products(&p, block, &s, row, panel * LANES);
    }
  }
  release_tiles(&found);
  if (p.block.rows) finish_rows(&p, BAND_ROWS);
}
