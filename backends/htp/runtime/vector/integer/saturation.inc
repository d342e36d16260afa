/* Keeps a saturating byte multiplication exact. It adds two products in int16, and is fastest where two such sums may
 * be added in int16 again: a chain, over two quads. Four products fit if their weights of one sign add up to no more than
 * 128, as when a whole tensor shares a scale; or if their activations add up to no more than 256, as after a Relu.
 * The few that break the rule are spilled: taken out, and multiplied apart. */

INLINE void spill(spills *spilled, size_t v, size_t quad, ints weights) {
  spilled->places[v][spilled->counts[v]] = (uint16_t)(4 * quad);
  spilled->weights[v * MOST_SPILLS + spilled->counts[v]++] = weights;
}

INLINE bool may_saturate(ints weights) { return any_above(__builtin_elementwise_abs(pair_sums(0x01010101, weights)), 128); }

/* The larger of the sums of positive and of negative weights is half of |their sum| + the sum of their magnitudes. */
INLINE bool chain_may_saturate(ints first, ints second) {
#define MAGNITUDES(weights) pair_sums(AS(ints, __builtin_elementwise_abs(AS(chars, weights))), 0x01010101)
  const shorts sum = pair_sums(0x01010101, first) + pair_sums(0x01010101, second);
  return any_above(__builtin_elementwise_abs(sum) + MAGNITUDES(first) + MAGNITUDES(second), 256);
#undef MAGNITUDES
}

/* Copies a strip to scratch memory, less the odd weights of each vector that could saturate. */
INLINE void make_strip_safe(char *to, const char *b, size_t quads, spills *spilled) {
  const size_t vectors = TILE_VECTORS;
  EACH_VECTOR spilled->counts[v] = 0;
  for (size_t quad = 0; quad < quads; quad++, b += QUAD_BYTES) EACH_VECTOR {
    ints weights = load_vector(b + v * VECTOR_BYTES);
    if (__builtin_expect(may_saturate(weights), 0)) spill(spilled, v, quad, weights & ~0x00ff00ff), weights &= 0x00ff00ff;
    ALIGNED(to) = weights;
    to += VECTOR_BYTES;
  }
}

/* The same for chains, with nothing to check if A is safe. False if too many would be spilled. */
INLINE bool make_chains_safe(char *to, const char *b, size_t quads, bool a_is_safe, spills *spilled) {
  const size_t vectors = TILE_VECTORS;
  EACH_VECTOR spilled->counts[v] = 0;
  for (size_t quad = 0; quad < quads; quad += 2, b += 2 * QUAD_BYTES, to += 2 * vectors * VECTOR_BYTES) EACH_VECTOR {
    ints chain[] = {load_vector(b + v * VECTOR_BYTES), load_vector(b + QUAD_BYTES + v * VECTOR_BYTES)};
    if (!a_is_safe && __builtin_expect(chain_may_saturate(chain[0], chain[1]), 0)) {
      if (spilled->counts[v] >= 4 + quad / 8) return false;
      UNROLLED for (size_t i = 0; i < 2; i++) {
        spill(spilled, v, quad + i, chain[i] & 0x00ff00ff), spill(spilled, v, quad + i, chain[i] & ~0x00ff00ff);
        chain[i] = 0;
      }
    }
    UNROLLED for (size_t i = 0; i < 2; i++) ALIGNED(to + (i * vectors + v) * VECTOR_BYTES) = chain[i];
  }
  return true;
}

static bool make_rows_safe(size_t rows, size_t k, qk_integer_scratch *scratch) {
  size_t count = 0;
  for (size_t row = 0; row < rows; row++) {
    for (size_t first = 0; first < k; first += VECTOR_BYTES) {
      const ints pairs = AS(ints, pair_sums(ALIGNED(scratch->a + row * QK_STAGED_PITCH + first), 0x01010101));
      const ints partners = pairs.s10325476;
      const shorts chains = AS(shorts, pairs) + AS(shorts, partners);
      if (__builtin_expect(!any_above(chains, 256), 1)) continue;
      UNROLLED for (size_t i = 0; i < VECTOR_BYTES / 8; i++) {
        scratch->spilled_rows[count] = (qk_spilled_row){(uint16_t)row, (uint16_t)(first + 8 * i), {0}};
        count += chains[4 * i] > 256 || chains[4 * i + 1] > 256;
      }
      /* Each costs as much as four chains. Early rows are allowed more than their share. */
      if (count > (row + 1 + rows / 4) * k / (8 * 16) || count + VECTOR_BYTES / 8 > QK_COUNT_OF(scratch->spilled_rows)) return false;
    }
  }
  for (qk_spilled_row *spilled = scratch->spilled_rows; spilled < scratch->spilled_rows + count; spilled++) {
    uint8_t *values = (uint8_t *)scratch->a + spilled->row * QK_STAGED_PITCH + spilled->k;
    UNROLLED for (size_t i = 0; i < 4; i++) spilled->pairs[i] = values[i / 2 * 4 + i % 2] | values[i / 2 * 4 + i % 2 + 2] << 16;
    qk_fill(values, 0, 8);
  }
  scratch->spilled_row_count = count;
  return true;
}

INLINE void add_spilled_rows(const qk_integer_block *block, const qk_integer_scratch *scratch) {
  const size_t vectors = PANEL_VECTORS;
  for (const qk_spilled_row *spilled = scratch->spilled_rows, *end = spilled + scratch->spilled_row_count; spilled < end; spilled++) {
    const char *b = block->b + spilled->k * QK_INTEGER_PANEL;
    EACH_VECTOR {
      ints *sums = &ALIGNED(block->sums + spilled->row * block->pitch + v * LANES), sum = *sums;
      UNROLLED for (size_t i = 0; i < 4; i++)
        sum = dot2(sum, pairs_of(load_vector(b + i / 2 * QUAD_BYTES + v * VECTOR_BYTES), i % 2, false), spilled->pairs[i]);
      *sums = sum;
    }
  }
}

INLINE void accumulate_chains(tile_sums sums, const char *a, const char *b, size_t quads, size_t rows) {
  const size_t vectors = TILE_VECTORS;
  _Pragma("nounroll") for (const char *end = a + 4 * quads; a < end; a += 8, b += 2 * vectors * VECTOR_BYTES) {
    ints weights[2 * TILE_VECTORS];
    UNROLLED for (size_t i = 0; i < 2 * vectors; i++) weights[i] = ALIGNED(b + i * VECTOR_BYTES);
    EACH_ROW {
      const int32_t *x = (const int32_t *)(a + r * QK_STAGED_PITCH);
      ints products[TILE_VECTORS];
      EACH_VECTOR products[v] = AS(ints, pair_sums(x[0], weights[v]));
      EACH_VECTOR PIN(products[v]);
      EACH_VECTOR products[v] = AS(ints, AS(shorts, products[v]) + pair_sums(x[1], weights[vectors + v]));
      EACH_VECTOR products[v] = dot2(0, products[v], 0x00010001);
      EACH_VECTOR PIN(products[v]);
      EACH_VECTOR sums[r][v] += products[v];
      EACH_VECTOR PIN(sums[r][v]);
    }
  }
}

static bool prefers_bytes(const char *panel, size_t k, size_t rows) {
  enum { SAMPLE = 64 };
  const size_t sample = qk_min(qk_ceil_div(k, 4) * PANEL_VECTORS, SAMPLE);
  size_t unsafe = 0;
  for (size_t v = 0; v < sample; v++) unsafe += may_saturate(load_vector(panel + v * VECTOR_BYTES));
  return rows >= QK_LEAST_BYTE_ROWS && unsafe <= sample / 5;
}
