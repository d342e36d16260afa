/* AMX's eight registers, each of 16 rows of 64 bytes, and a portable model of them. */

enum { ROW_BYTES = 64, TILE_BYTES = QK_TILE_SIDE * ROW_BYTES };

/* The instructions want literal numbers. Registers 0 to 3 are the sums: the upper two, and then the lower two. */
#define UPPER_A 4
#define LOWER_A 5
#define LEFT_B 6
#define RIGHT_B 7

typedef struct tile_shapes {
  uint8_t palette, reserved[15];
  uint16_t row_bytes[16];
  uint8_t rows[16];
} tile_shapes;

#ifndef QK_PORTABLE_MODELS
/* With fewer rows than a tile has, the upper sums and both tiles of A have just those, and take less time. `depth`
 * is the bytes in a row of A. */
INLINE void claim_tiles(size_t rows, size_t depth, tile_shapes *found) {
  const uint8_t height = (uint8_t)qk_min(rows, QK_TILE_SIDE), bytes = (uint8_t)depth;
  const tile_shapes shapes = {1, {0}, {64, 64, 64, 64, bytes, bytes, 64, 64}, {height, height, 16, 16, height, height, bytes / 4, bytes / 4}};
  _tile_storeconfig(found);
  _tile_loadconfig(&shapes);
}

/* Some libraries, llama.cpp among them, shape a thread's tiles once and crash if that is undone. */
#define release_tiles _tile_loadconfig
#define zero_tile _tile_zero
#define load_tile _tile_loadd
#define store_tile _tile_stored
#define multiply_bfloats _tile_dpbf16ps
#define multiply_unsigned _tile_dpbusd
#define multiply_signed _tile_dpbssd

#else
static _Thread_local ints modelled_tiles[8][QK_TILE_SIDE];
static _Thread_local size_t modelled_depth;

#define claim_tiles(rows, depth, found) (modelled_depth = (depth), (void)(found))
#define release_tiles(found) (void)0
#define zero_tile(tile) qk_fill(modelled_tiles[tile], 0, TILE_BYTES)
#define multiply_unsigned(sums, a, b) multiply_bytes(sums, a, b, false)
#define multiply_signed(sums, a, b) multiply_bytes(sums, a, b, true)

OUT_OF_LINE void load_tile(int tile, const void *from, size_t pitch) {
  const size_t rows = tile >= LEFT_B ? modelled_depth / 4 : QK_TILE_SIDE;
  const size_t bytes = tile == UPPER_A || tile == LOWER_A ? modelled_depth : ROW_BYTES;
  zero_tile(tile);
  for (size_t row = 0; row < rows; row++) qk_copy(&modelled_tiles[tile][row], (const char *)from + row * pitch, bytes);
}

OUT_OF_LINE void store_tile(int tile, void *to, size_t pitch) {
  for (size_t row = 0; row < QK_TILE_SIDE; row++) store_vector((char *)to + row * pitch, modelled_tiles[tile][row]);
}

OUT_OF_LINE void multiply_bfloats(int sums, int a, int b) {
  for (size_t row = 0; row < QK_TILE_SIDE; row++) {
    reals even = 0, odd = 0;
    for (size_t k = 0; k < QK_TILE_SIDE; k++) {
      const bits x = (uint32_t)modelled_tiles[a][row][k], weights = AS(bits, modelled_tiles[b][k]);
      even += AS(reals, x << 16) * AS(reals, weights << 16);
      odd += AS(reals, x >> 16 << 16) * AS(reals, weights >> 16 << 16);
    }
    modelled_tiles[sums][row] = AS(ints, AS(reals, modelled_tiles[sums][row]) + (even + odd));
  }
}

OUT_OF_LINE void multiply_bytes(int sums, int a, int b, bool a_is_signed) {
  for (size_t row = 0; row < QK_TILE_SIDE; row++) {
    for (size_t k = 0; k < ROW_BYTES; k++) {
      const uint8_t x = ((const uint8_t *)&modelled_tiles[a][row])[k];
      modelled_tiles[sums][row] += (modelled_tiles[b][k / 4] << (int)(24 - k % 4 * 8) >> 24) * (a_is_signed ? (int8_t)x : x);
    }
  }
}
#endif

/* Fetches lines of the weights that come next into the second-level cache. */
INLINE void prefetch_lines(uintptr_t *next, size_t count) {
  _Pragma("nounroll") for (; count; count--, *next += CACHE_LINE) __builtin_prefetch((const void *)*next, 0, 2);
}
