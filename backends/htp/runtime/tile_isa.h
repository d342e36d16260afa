/* GEMMs on a processor's matrix unit, whose registers are tiles of 16 x 16 sums. Only AMX has a row. */
#ifndef QK_TILE_ISA_H
#define QK_TILE_ISA_H

#include "isa.h"

enum {
  QK_TILE_SIDE = 16,
  QK_SPLIT_K = 32 /* The steps of K that a tile of bfloat16 holds. */
};

typedef struct qk_integer_block qk_integer_block;

typedef struct qk_tile_isa {
  /* As qk_isa's, for an A whose values are float16 numbers and a float16 B. Every product is still exact, but sums
   * grow in another order. It overwrites A. */
  void (*gemm)(const qk_block *block, qk_scratch *scratch);
  /* Turns staged rows of int16 into a plane of low bytes and one of high bytes. */
  void (*split_int16)(char *staged, size_t rows, size_t k);
  /* As qk_integer_isa's, with the same bits, for unsigned bytes or for int16 that were split. */
  void (*integer_gemm)(const qk_integer_block *block, qk_integer_scratch *scratch);
} qk_tile_isa;

extern const qk_tile_isa qk_tiles_amx;

#endif
