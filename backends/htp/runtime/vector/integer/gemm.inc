/* The integer GEMM's inner loops. A panel holds, for each quad (four steps of K), four bytes for each column. */

enum {
  PANEL_VECTORS = QK_INTEGER_PANEL / LANES,
  STRIP_COLUMNS = TILE_VECTORS * LANES,
  FEW_ROWS = 2, /* With no more rows than this, weights are used as they are read, a whole panel abreast. */
  MOST_SPILLS = QK_BYTES_K / 4,
  CHAIN_ROWS = 3, /* Chains take more registers, and so have a lower tile. */
};

/* How a tile finds its weights. */
enum {
  BYTES,          /* For `dot4`: in the panel, or in scratch memory if they had to be made safe. */
  CHAINS,         /* The same, two quads at a time: see saturation.inc. */
  WIDENED,        /* For `dot2`, in scratch memory. */
  PACKED_BYTES,   /* For `dot2`, in the panel. */
  PACKED_NIBBLES, /* The same, in a 4-bit panel, which holds two quads in the place of one. */
};

typedef ints tile_sums[TILE_ROWS][PANEL_VECTORS];

#define EACH_VECTOR UNROLLED for (size_t v = 0; v < vectors; v++)
#define EACH_ROW UNROLLED for (size_t r = 0; r < rows; r++)

/* The pairs of weights that go with A's even plane (part 0) or its odd one (1); 2 and 3 are a second quad's. */
INLINE ints pairs_of(ints packed, size_t part, bool nibbles) {
  if (nibbles) return arranged(AS(ints, AS(ushorts, packed) >> (uint16_t)(part % 2 * 8 + part / 2 * 4) & 15));
  return arranged(AS(ints, (part ? AS(shorts, packed) : AS(shorts, packed) << 8) >> 8));
}

INLINE void add_products(ints *sums, const ints *weights, const char *a, size_t vectors, bool as_bytes) {
  const int32_t x = *(const int32_t *)a;
#if BYTE_DOT == SATURATING_BYTE_DOT
  /* Multiplications that are issued side by side keep their own ports, which the additions would otherwise take. */
  ints products[PANEL_VECTORS];
  EACH_VECTOR products[v] = as_bytes ? dot4(0, weights[v], x) : dot2(0, weights[v], x);
  EACH_VECTOR PIN(products[v]);
  EACH_VECTOR sums[v] += products[v];
#else
  EACH_VECTOR sums[v] = as_bytes ? dot4(sums[v], weights[v], x) : dot2(sums[v], weights[v], x);
#endif
  EACH_VECTOR PIN(sums[v]);
}

/* For each quad of weights that are read once, in order. Memory is quicker in several streams than in one, so the next
 * four pages are fetched side by side. */
INLINE void prefetch_stream(uintptr_t at) {
  enum { PAGE = 4096, PAGES = 4, WINDOW = PAGES * PAGE, NEAR = 512 };
  const uintptr_t quad = at % WINDOW / QUAD_BYTES;
  const uintptr_t far = (at | (WINDOW - 1)) + 1 + quad % PAGES * PAGE + quad / PAGES * QUAD_BYTES;
  UNROLLED for (size_t line = 0; line < QUAD_BYTES; line += CACHE_LINE)
    __builtin_prefetch((const void *)(at + NEAR + line)), __builtin_prefetch((const void *)(far + line), 0, 2);
}

/* `rows`, `vectors` and `format` are constants, so the sums live in registers. */
INLINE void accumulate(tile_sums sums, const char *a, const char *b, size_t quads, size_t rows, size_t vectors,
                       int format) {
  const bool in_scratch = format == WIDENED || (format == BYTES && BYTE_DOT == SATURATING_BYTE_DOT);
  const size_t parts = format == BYTES ? 1 : format == PACKED_NIBBLES ? 4 : 2;
  const size_t b_step = in_scratch ? parts * vectors * VECTOR_BYTES : QUAD_BYTES;
  _Pragma("nounroll") for (const char *end = a + 4 * quads; a < end; a += parts == 4 ? 8 : 4, b += b_step) {
    if (format >= PACKED_BYTES) prefetch_stream((uintptr_t)b);
    UNROLLED for (size_t part = 0; part < parts; part++) {
      ints weights[PANEL_VECTORS];
      EACH_VECTOR {
        if (in_scratch) weights[v] = ALIGNED(b + (part * vectors + v) * VECTOR_BYTES);
        else weights[v] = load_vector(b + v * VECTOR_BYTES);
        if (format >= PACKED_BYTES) weights[v] = pairs_of(weights[v], part, format == PACKED_NIBBLES);
      }
      EACH_ROW add_products(sums[r], weights, a + r * QK_STAGED_PITCH + part % 2 * PLANE_BYTES + part / 2 * 4, vectors,
                            format == BYTES);
    }
  }
}

/* Widens a strip of a panel into scratch memory, less each column's zero point. */
INLINE void widen_strip(char *to, const char *b, size_t quads, const ints *zeros, bool nibbles) {
  const size_t vectors = TILE_VECTORS, parts = nibbles ? 4 : 2;
  for (size_t quad = 0; quad < quads; quad += parts / 2, b += QUAD_BYTES) {
    UNROLLED for (size_t part = 0; part < parts; part++) EACH_VECTOR {
      shorts pairs = AS(shorts, pairs_of(load_vector(b + v * VECTOR_BYTES), part, nibbles));
      ALIGNED(to) = AS(ints, zeros ? pairs - AS(shorts, zeros[v]) : pairs);
      to += VECTOR_BYTES;
    }
  }
}

/* Weights that were taken out of a strip, to be multiplied on their own. */
typedef struct spills {
  size_t counts[TILE_VECTORS];
  uint16_t places[TILE_VECTORS][MOST_SPILLS]; /* In a row of A. */
  ints *weights;                              /* [TILE_VECTORS][MOST_SPILLS] */
} spills;

#if BYTE_DOT == SATURATING_BYTE_DOT
#include "saturation.inc"
#else
static bool prefers_bytes(const char *panel, size_t k, size_t rows) {
  (void)panel, (void)k, (void)rows;
  return BYTE_DOT != NO_BYTE_DOT;
}
#endif

typedef struct strip {
  const char *b;
  size_t column, quads;
  spills spilled;
} strip;

INLINE void gemm_tile(const qk_integer_block *block, const strip *s, size_t row, size_t rows, size_t vectors,
                      int format) {
  const char *a = block->a + row * QK_STAGED_PITCH;
  tile_sums sums;
  const bool biased = format == BYTES && BYTE_DOT == BIASED_BYTE_DOT;
  EACH_ROW EACH_VECTOR sums[r][v] = biased ? ALIGNED(a + r * QK_STAGED_PITCH + QK_BYTES_K) : (ints)0;
#if BYTE_DOT == SATURATING_BYTE_DOT
  if (format == CHAINS) accumulate_chains(sums, a, s->b, s->quads, rows);
#endif
  if (format != CHAINS) accumulate(sums, a, s->b, s->quads, rows, vectors, format);
  if (format <= CHAINS && BYTE_DOT == SATURATING_BYTE_DOT) EACH_VECTOR {
    _Pragma("nounroll") for (size_t i = 0; i < s->spilled.counts[v]; i++) {
      const ints weights = s->spilled.weights[v * MOST_SPILLS + i];
      const char *place = a + s->spilled.places[v][i];
      EACH_ROW add_products(&sums[r][v], &weights, place + r * QK_STAGED_PITCH, 1, true);
    }
  }

  const size_t pitch = block->pitch, first = row * pitch + s->column;
  int32_t *out = block->sums + first, *high = block->high;
#define EACH_SUM EACH_VECTOR EACH_ROW
#define AT(base) ALIGNED((base) + r * pitch + v * LANES)
  if (block->b_sums) {
    ints start[PANEL_VECTORS];
    EACH_VECTOR start[v] = load_vector(block->b_sums + s->column + v * LANES) * -block->a_zero;
    EACH_SUM AT(out) = start[v] + sums[r][v];
    if (high) EACH_SUM AT(high + first) = sums[r][v] >> 16;
  } else {
    EACH_SUM AT(out) += sums[r][v];
    if (high) EACH_SUM AT(high + first) += sums[r][v] >> 16;
  }
#undef AT
#undef EACH_SUM
}

/* Runs `tile(rows)` over all the rows: whole tiles, then ever smaller ones. */
#define EACH_TILE_OF(height, all_rows, tile)                                                   \
  {                                                                                            \
    size_t row = 0;                                                                            \
    _Pragma("nounroll") for (; row + height <= (all_rows); row += height) { tile(height); }    \
    if (height > 8 && row + 8 <= (all_rows)) { tile(height > 8 ? 8 : 1); row += 8; }           \
    if (height > 4 && row + 4 <= (all_rows)) { tile(height > 4 ? 4 : 1); row += 4; }           \
    if (height > 2 && row + 2 <= (all_rows)) { tile(2); row += 2; }                            \
    if (row < (all_rows)) { tile(1); }                                                         \
  }
#define EACH_TILE(all_rows, tile) EACH_TILE_OF(TILE_ROWS, all_rows, tile)

/* Fetches what comes after this panel into the second-level cache, a share before each tile. */
typedef struct prefetcher {
  uintptr_t next, end, share;
} prefetcher;

INLINE prefetcher prefetcher_of(const char *upcoming, size_t bytes, size_t rows, size_t strips) {
  return (prefetcher){(uintptr_t)upcoming, (uintptr_t)upcoming + bytes,
                      qk_ceil_div(bytes, qk_ceil_div(rows, TILE_ROWS) * strips)};
}

INLINE void prefetch_share(prefetcher *p) {
#ifndef __HVX__ /* Its prefetches fill the scalar unit's cache, which vectors bypass. */
  for (uintptr_t end = qk_min(p->next + p->share, p->end); p->next < end; p->next += CACHE_LINE)
    __builtin_prefetch((const void *)p->next, 0, 2);
#endif
  (void)p;
}

INLINE void gemm_strips(const qk_integer_block *block, qk_integer_scratch *scratch, int format) {
  strip s;
  s.quads = qk_ceil_div(block->k, 4), s.spilled.weights = (ints *)scratch->spilled;
  const size_t strips = qk_ceil_div(block->columns, STRIP_COLUMNS);
  prefetcher ahead = prefetcher_of(block->upcoming, s.quads * QUAD_BYTES, block->rows, strips);
  for (s.column = 0; s.column < block->columns; s.column += STRIP_COLUMNS) {
    const char *in_panel = block->b + 4 * s.column;
    s.b = format == BYTES && BYTE_DOT != SATURATING_BYTE_DOT ? in_panel : scratch->strip;
    if (format == WIDENED) widen_strip(scratch->strip, in_panel, s.quads, NULL, false);
#if BYTE_DOT == SATURATING_BYTE_DOT
    if (format == BYTES && make_chains_safe(scratch->strip, in_panel, s.quads, block->a_is_safe, &s.spilled)) {
#define TILE(rows) prefetch_share(&ahead), gemm_tile(block, &s, row, rows, TILE_VECTORS, CHAINS)
      EACH_TILE_OF(CHAIN_ROWS, block->rows, TILE)
#undef TILE
      continue;
    }
    if (format == BYTES) make_strip_safe(scratch->strip, in_panel, s.quads, &s.spilled);
#endif
#define TILE(rows) prefetch_share(&ahead), gemm_tile(block, &s, row, rows, TILE_VECTORS, format)
    EACH_TILE(block->rows, TILE)
#undef TILE
  }
#if BYTE_DOT == SATURATING_BYTE_DOT
  if (block->a_is_safe) add_spilled_rows(block, scratch);
#endif
}

static void gemm(const qk_integer_block *given, qk_integer_scratch *scratch) {
  const qk_integer_block block = *given; /* A copy, which the stores cannot alias. */
  if (BYTE_DOT && block.a_as_bytes) return gemm_strips(&block, scratch, BYTES);
  if (block.rows > FEW_ROWS) return gemm_strips(&block, scratch, WIDENED);
  strip panel;
  panel.b = block.b, panel.column = 0, panel.quads = qk_ceil_div(block.k, 4);
  if (block.rows == 1) gemm_tile(&block, &panel, 0, 1, PANEL_VECTORS, PACKED_BYTES);
  else gemm_tile(&block, &panel, 0, FEW_ROWS, PANEL_VECTORS, PACKED_BYTES);
}

static void unpack(char *to, const char *nibbles, const uint8_t *factors, size_t k) {
  const size_t vectors = PANEL_VECTORS;
  ints factor[PANEL_VECTORS];
  EACH_VECTOR factor[v] = factors ? load_ints((const char *)factors + v * LANES, QK_UINT8, LANES) : (ints)1;
  for (size_t done = 0; done < k; done += 8, nibbles += QUAD_BYTES, to += 2 * QUAD_BYTES) {
    UNROLLED for (size_t quad = 0; quad < 2; quad++) EACH_VECTOR {
      /* A factor is at most 16, so no byte of a lane carries into the next. */
      ints scaled = (load_vector(nibbles + v * VECTOR_BYTES) >> (int)(4 * quad) & 0x0f0f0f0f) * factor[v];
      ALIGNED(to + quad * QUAD_BYTES + v * VECTOR_BYTES) = AS(ints, AS(uchars, scaled) - AS(uchars, factor[v] * 0x08080808));
    }
  }
}

static void correct(const qk_correction *given, int32_t *sums, size_t pitch, size_t rows, size_t columns) {
  const qk_correction c = *given;
  for (size_t column = 0; column < columns; column += LANES) {
    const ints zeros = !c.b_zeros ? (ints)0 : c.per_column ? load_vector(c.b_zeros + column) : (ints)*c.b_zeros;
    const ints high_start = c.shift ? (load_vector(c.b_sums + column) >> 8) * -c.a_zero >> 8 : (ints)0;
    for (size_t row = 0, at = column; row < rows; row++, at += pitch) {
      const int32_t row_sum = c.b_zeros ? c.row_sums[row] : 0;
      ints low = ALIGNED(sums + at);
      if (c.b_zeros) low -= zeros * row_sum;
      if (c.shift) {
        /* `high` is near the sum over 2^16, so what it leaves is small, and exact although `low` has wrapped. */
        ints high = ALIGNED(c.high + at) + high_start;
        if (c.b_zeros) high -= zeros * (row_sum >> 16);
        low = (high << (16 - c.shift)) + ((low - (high << 16)) >> c.shift);
      }
      ALIGNED(sums + at) = low;
    }
  }
}
