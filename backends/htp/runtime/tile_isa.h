/* GEMMs on a processor's matrix unit, whose registers are tiles of 16 x 16 sums. Only AMX has a row. */
#ifndef QK_TILE_ISA_H
#define QK_TILE_ISA_H

#include "integer_isa.h"

enum {
  QK_TILE_SIDE = 16,
  QK_LEAST_TILE_ROWS = 8, /* Of integers. With fewer, vectors give the same bits sooner. */
  QK_LEAST_TILE_GROUP = 32,
  QK_LEAST_TILE_K = 32, /* With less, tiles would mostly multiply padding. */
  QK_SPLIT_K = 32       /* The steps of K that a tile of bfloat16 holds. */
};

struct qk_tile_isa {
  /* As qk_isa's, for an A whose values are float16 numbers and a float16 B. Every product is still exact, but sums
   * grow in another order. It overwrites A. */
  void (*gemm)(const qk_block *block, qk_scratch *scratch);
  /* Turns staged rows of int16 into a plane of low bytes and one of high bytes. */
  void (*split_int16)(char *staged, size_t rows, size_t k);
  /* As qk_integer_isa's, with the same bits, for unsigned bytes or for int16 that were split. */
  void (*integer_gemm)(const qk_integer_block *block, qk_integer_scratch *scratch);
  /* The same, for split rows in groups of QK_LEAST_TILE_GROUP or more, of which only the last may be cut, at 64.
   * 8-bit weights must have no zero points. */
  void (*scaled_gemm)(const qk_scaled_rows *a, const qk_blocked_panel *b, size_t first_k, float *sums, size_t pitch,
                      qk_integer_scratch *scratch);
};

extern const qk_tile_isa qk_tiles_amx;

#endif
