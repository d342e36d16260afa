/* The blocked integer GEMM under qmatmul and qconv. They differ only in where A's rows come from. */
#ifndef QK_QGEMM_H
#define QK_QGEMM_H

#include "blocking.h"
#include "requantization.h"

enum { QK_QGEMM_A, QK_QGEMM_B, QK_QGEMM_B_SUMS, QK_QGEMM_B_ZEROS, QK_QGEMM_FACTORS, QK_QGEMM_SCALES, QK_QGEMM_INPUTS };

/* Stages a region of A, whose columns are K, in scratch->a. */
typedef void qk_stage(const void *source, const qk_region *region, const qk_staging *staging,
                      qk_integer_scratch *scratch);

typedef struct qk_qgemm {
  const qk_integer_isa *isa;
  const qk_tile_isa *tiles;
  const qk_tensor *inputs;
  qk_gemm_sizes sizes;
  size_t matrices, padded_columns, panel_bytes, block, blocks;
  bool nibbles;
  int32_t a_zero;
  qk_requantization requantization;
  qk_stage *stage;
  const void *source;
} qk_qgemm;

/* Parameters: A's zero point; the weights' bits; the block size, if there are factors; a requantization. The sizes must
 * be set. Zero points and scales for each column are those of `column_sets` matrices: one, or each. */
void qk_read_qgemm(qk_reader *reader, const qk_call *call, size_t column_sets, qk_qgemm *gemm);

/* Computes a region, with one of the matrices and of the column sets, into `out`. */
void qk_qgemm_region(const qk_qgemm *gemm, const qk_region *region, size_t matrix, size_t column_set,
                     const qk_view *out, qk_integer_scratch *scratch);

void qk_for_each_qgemm_region(const qk_call *call, const qk_qgemm *gemm, qk_region_task *run, const void *job);

#endif
