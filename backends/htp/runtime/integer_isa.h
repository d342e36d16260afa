/* The integer inner loops, once for each instruction set. isa/integer_NAME.c makes a row from vector/integer/.
 *
 * Every row gives the same bits. Sums wrap, so only a final sum has to fit 32 bits. A row in scratch memory is padded
 * to whole vectors, and these loops may read and write its padding. `end` is the end of the tensor that is being read:
 * they may read past a row, but not past that. */
#ifndef QK_INTEGER_ISA_H
#define QK_INTEGER_ISA_H

#include "isa.h"

/* out = clamp((((sum << shift) * multiplier >> 31) + offset) >> fraction_bits) */
typedef struct qk_requantization {
  const int32_t *multipliers; /* NULL: the sums are in units of the fraction already. */
  const int32_t *offsets;
  bool per_column; /* Otherwise there is one multiplier and one offset. */
  int32_t shift, fraction_bits, lowest, highest;
} qk_requantization;

/* A GEMM's A is staged in scratch memory, in rows of QK_STAGED_PITCH bytes: as bytes, or as int16 with the elements of
 * even and of odd k in separate planes. */
typedef struct qk_staging {
  bool as_bytes;
  uint32_t flip;     /* XORed into each element, which changes its signedness. */
  int32_t *row_sums; /* If not NULL, each staged row's sum is added to these. */
} qk_staging;

/* sums[rows][columns] += A[rows][K] * B[K][columns], for one panel of 8-bit weights. */
typedef struct qk_integer_block {
  size_t rows, columns, k;
  const char *a;
  bool a_as_bytes, a_is_safe; /* See `make_rows_safe`. */
  const char *b, *upcoming;   /* `upcoming` is prefetched. */
  const int32_t *b_sums;      /* If not NULL, the sums start from -a_zero times these. */
  int32_t a_zero;
  int32_t *sums;
  int32_t *high; /* If not NULL, it gathers each block's sums >> 16, from which those that wrap are restored. */
  size_t pitch;
} qk_integer_block;

/* What a GEMM's sums may still need: sums = (sums - b_zeros[column] * row_sums[row]) >> shift. */
typedef struct qk_correction {
  const int32_t *b_zeros, *row_sums; /* Both may be NULL. */
  bool per_column;
  const int32_t *high, *b_sums; /* With `a_zero`, as in the blocks; needed only if there is a shift. */
  int32_t a_zero, shift;
} qk_correction;

typedef struct qk_integer_tap {
  const char *input;
  ptrdiff_t step; /* Bytes from one pixel to the next. */
  const char *end;
} qk_integer_tap;

/* Folds taps into sums[pixels][channels]: their weighted sum, their largest, or else their sum. */
typedef struct qk_integer_sweep {
  uint32_t mode, dtype;
  size_t pixels, channels, tap_count;
  const qk_integer_tap *taps;
  const int32_t *weights; /* [taps][pitch] */
  bool resumes;           /* It carries on from the sums, and not from `start`. */
  int32_t start;
  int32_t *sums;
  size_t pitch;
} qk_integer_sweep;

/* a = a * a_constant + b * b_constant, or else (a - a_constant) * (b - b_constant). If it is `wide`, each term of the
 * sum is shifted right by 16, and the product by 1. */
typedef struct qk_combination {
  bool multiplies, wide;
  int32_t a_constant, b_constant;
} qk_combination;

/* A as int16, with a scale for each group of elements along K. */
typedef struct qk_scaled_rows {
  char *staged;
  float *scales; /* Both are [rows][QK_MAX_GROUPS]. */
  int32_t *sums;
  size_t rows, k, group;
} qk_scaled_rows;

/* Patches of 6 x 6 pixels, as the rows of A for each of Winograd's points. */
typedef struct qk_patches {
  char *staged;    /* [blocks of QK_PAIRS_K channels][points][planes][count][QK_STAGED_PITCH] */
  int32_t *points; /* Room for each point's sums. */
  uint32_t dtype;
  size_t count, planes, channels; /* A plane is one byte of each element. */
} qk_patches;

/* For whole panels of channels. */
typedef struct qk_integer_winograd {
  /* Of one panel, less each column's zero point. False if these weights could give a wrong sum. */
  bool (*transform_filters)(char *to, int32_t *column_sums, const char *panel, const int32_t *zeros, size_t channels);
  void (*transform_patch)(const qk_patches *patches, size_t patch, const char *const *pixels);
  /* Gives a block's sums, [4 lines][patches][4 pixels][columns]; and with two planes, its `high` too. */
  void (*convolve_patches)(const qk_patches *patches, const char *filters, const qk_integer_block *block);
} qk_integer_winograd;

typedef struct qk_integer_isa {
  size_t lanes, tile_rows;
  bool signed_bytes; /* Whether A, as bytes, must be signed. As int16, 8-bit elements are unsigned. */
  /* Whether 8-bit rows are best staged as bytes, going by some of the weights. */
  bool (*prefers_bytes)(const char *panel, size_t k, size_t rows);
  /* For a byte multiplication that can saturate; otherwise NULL. Takes out of the staged bytes the few that could make
   * it, whatever the weights, for `gemm` to add apart. False if they are many. */
  bool (*make_rows_safe)(size_t rows, size_t k, qk_integer_scratch *scratch);
  /* Copies rows of bytes to scratch memory, where it may write up to a vector past the end of each. */
  void (*copy)(char *to, size_t pitch, const char *from, ptrdiff_t stride, const char *end, size_t rows, size_t bytes);
  void (*fill)(void *to, uint32_t pattern, size_t bytes);
  /* Both take columns that are adjacent, and `widen` also one that is repeated. */
  void (*stage)(char *to, const qk_view *from, const char *end, size_t rows, size_t k, const qk_staging *staging);
  void (*widen)(int32_t *to, size_t pitch, const qk_view *from, const char *end, size_t rows, size_t columns);
  /* Part of a 4-bit panel as an 8-bit one: (nibble - 8) * the column's factor, if there are factors. */
  void (*unpack)(char *to, const char *nibbles, const uint8_t *factors, size_t k);
  void (*gemm)(const qk_integer_block *block, qk_integer_scratch *scratch);
  void (*correct)(const qk_correction *correction, int32_t *sums, size_t pitch, size_t rows, size_t columns);
  void (*requantize)(const qk_requantization *requantization, const int32_t *sums, size_t pitch, const qk_view *out,
                     size_t rows, size_t columns);
  void (*sweep)(const qk_integer_sweep *sweep);
  void (*combine)(const qk_combination *combination, int32_t *a, const int32_t *b, size_t count);
  void (*look_up)(uint8_t *to, const uint8_t *from, const uint8_t *table, size_t count);
  const qk_integer_winograd *winograd; /* NULL where dot products of bytes leave it little to gain. */

  /* For float activations and quantized weights. NULL where floats have no vectors. */
  void (*scale_rows)(const qk_scaled_rows *to, const float *from, size_t pitch);
  /* sums[rows][a panel's columns] += A * B, for B's rows from `first_k` on. */
  void (*scaled_gemm)(const qk_scaled_rows *a, const qk_blocked_panel *b, size_t first_k, float *sums, size_t pitch,
                      qk_integer_scratch *scratch);
} qk_integer_isa;

extern const qk_integer_isa qk_integer_avx512_vnni, qk_integer_avx_vnni, qk_integer_avx2, qk_integer_neon_dot,
    qk_integer_neon, qk_integer_hvx, qk_integer_portable;

typedef struct qk_tile_isa qk_tile_isa;

/* A choice of one row from each family. */
typedef struct qk_kernel_set {
  const char *name;
  const qk_isa *floats;
  const qk_integer_isa *integers;
  const qk_tile_isa *tiles; /* NULL without a matrix unit. */
} qk_kernel_set;

/* The sets that this processor can run, fastest first; NULL past the last. */
const qk_kernel_set *qk_kernel_set_at(size_t index);

#endif
