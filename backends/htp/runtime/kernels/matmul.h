/* One batched matrix product with its epilogue, as `matmul` and `attention` read it. */
#ifndef QK_MATMUL_H
#define QK_MATMUL_H

#include "gemm.h"

/* Words: the epilogue, over (batches, rows, columns); the depth; the strides of the packed matrices over (batches, 1,
 * 1), counted in whole matrices. */
typedef struct qk_matmul_stage {
  qk_epilogue epilogue;
  qk_gemm product;
  const qk_tensor *panels, *bias;
  qk_strided matrices;
  size_t packed_count;
} qk_matmul_stage;

void qk_read_matmul_stage(qk_reader *reader, const qk_call *call, const qk_tensor *panels, const qk_tensor *bias,
                          const qk_tensor *out, qk_matmul_stage *stage);
qk_weights qk_weights_of_batch(const qk_matmul_stage *stage, size_t batch);

/* Words: the strides of a left factor over (batches, rows, depth). */
typedef struct qk_left_factor {
  const qk_isa *isa;
  qk_space space;
  qk_strided strided;
} qk_left_factor;

/* Reads a left factor, and makes it the stage's source. */
void qk_read_left_factor(qk_reader *reader, const qk_tensor *tensor, qk_matmul_stage *stage, qk_left_factor *left);

#endif
