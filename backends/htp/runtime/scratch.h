/* Each thread's working memory. Kernels tile their work to fit it, so nothing is allocated during a run. */
#ifndef QK_SCRATCH_H
#define QK_SCRATCH_H

#include "base.h"

enum {
  QK_MAX_LANES = 16,
  QK_CHUNK = 512, /* The elements that an instruction of an elementwise program handles at a time. */

  /* A block of a GEMM whose A and sums stay in a 512 KB cache. */
  QK_BLOCK_ROWS = 144,
  QK_BLOCK_K = 384,
  QK_BLOCK_PITCH = QK_BLOCK_K + QK_MAX_LANES, /* Not a power of two, so that rows fall in different cache sets. */
  QK_BLOCK_COLUMNS = 512,

  QK_TILE = QK_MAX_ROW + QK_MAX_LANES,
  QK_SPARE_COLUMNS = 128,

  /* Winograd's F(4x4, 3x3) turns a patch of 6 x 6 pixels into 4 x 4, by one GEMM for each of its points. */
  QK_PATCH_POINTS = 36,
  QK_BLOCK_PATCHES = 28
};

typedef union qk_register {
  float real[QK_CHUNK];
  int64_t integer[QK_CHUNK + 8]; /* The excess staggers registers across cache sets. */
} qk_register;

enum {
  QK_WIDEST_VECTOR = 128, /* Bytes. */

  /* The largest block of an integer GEMM. Sums of QK_PAIRS_K products of 16 and 8 bits fit 32 bits. */
  QK_PAIRS_K = 384,
  QK_BYTES_K = 2 * QK_PAIRS_K,
#ifdef __hexagon__
  /* A is read by the scalar unit, through a first-level cache of 32 KB or less. */
  QK_STAGED_PITCH = QK_BYTES_K + QK_WIDEST_VECTOR,
  QK_INTEGER_ROWS = 48,
  QK_INTEGER_SUMS = 16 * 1024,
#else
  QK_STAGED_PITCH = QK_BYTES_K + 64,
  QK_INTEGER_ROWS = 208, /* Whole tiles of a matrix unit. */
  QK_INTEGER_SUMS = 32 * 1024,
#endif
  QK_LEAST_BYTE_ROWS = 8, /* With fewer, making bytes safe to multiply takes longer than it saves. */
  QK_MAX_GROUPS = QK_PAIRS_K / 8
};

/* Eight bytes that were taken out of a row of A, as pairs of int16. */
typedef struct qk_spilled_row {
  uint16_t row, k;
  int32_t pairs[4];
} qk_spilled_row;

typedef struct qk_integer_scratch {
  _Alignas(QK_WIDEST_VECTOR) char a[QK_INTEGER_ROWS * QK_STAGED_PITCH];
  _Alignas(QK_WIDEST_VECTOR) char strip[QK_PAIRS_K * QK_INTEGER_PANEL * sizeof(int16_t)];
  char spilled[QK_BYTES_K * QK_INTEGER_PANEL], unpacked[QK_BYTES_K * QK_INTEGER_PANEL];
  char padding[QK_BYTES_K + QK_WIDEST_VECTOR];
  int32_t row_sums[256], sums[QK_INTEGER_SUMS], high[QK_INTEGER_SUMS];
  qk_spilled_row spilled_rows[QK_INTEGER_ROWS * 8];
  size_t spilled_row_count;
  _Alignas(QK_WIDEST_VECTOR) union {
    char gathered[QK_INTEGER_ROWS * QK_STAGED_PITCH];
    int32_t weights[QK_MAX_INTEGER_TAPS * 256];
    struct {
      float group_scales[QK_INTEGER_ROWS * QK_MAX_GROUPS];
      int32_t group_sums[QK_INTEGER_ROWS * QK_MAX_GROUPS];
    };
  };
} qk_integer_scratch;

typedef struct qk_scratch {
  _Alignas(QK_ALIGNMENT) qk_register registers[QK_MAX_INSTRUCTIONS];
  float a[QK_PATCH_POINTS * QK_BLOCK_PATCHES * QK_BLOCK_PITCH]; /* Only Winograd touches all of it. */
  float b[QK_BLOCK_K * 2 * QK_PANEL_WIDTH];
  float bias[QK_BLOCK_COLUMNS];
  float tile[QK_TILE];
  float spare[QK_BLOCK_ROWS * QK_SPARE_COLUMNS];
  qk_integer_scratch integers;
} qk_scratch;

#endif
