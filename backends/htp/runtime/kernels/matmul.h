/* One batched GEMM with its epilogue, as `matmul` and `attention` read it. */
#ifndef QK_MATMUL_H
#define QK_MATMUL_H

#include "gemm.h"

/* Parameters: the epilogue, over (batches, rows, columns); K; the strides of the packed matrices over (batches, 1,
 * 1), counted in whole matrices. */
typedef struct qk_matmul_stage {
  qk_epilogue epilogue;
  qk_gemm gemm;
  const qk_tensor *panels, *bias;
  qk_strided matrices;
  size_t packed_count;
} qk_matmul_stage;

void qk_read_matmul_stage(qk_reader *reader, const qk_call *call, const qk_tensor *panels, const qk_tensor *bias,
                          const qk_tensor *out, qk_matmul_stage *stage);

/* Its two halves, for weights of another kind: all up to K, and then the strides of `count` matrices. */
void qk_read_gemm_stage(qk_reader *reader, const qk_call *call, const qk_tensor *bias, const qk_tensor *out,
                        qk_matmul_stage *stage);
void qk_read_matrices(qk_reader *reader, size_t count, qk_matmul_stage *stage);

qk_weights qk_weights_of_batch(const qk_matmul_stage *stage, size_t batch);

/* Parameters: the strides of A over (batches, rows, k). */
typedef struct qk_a_operand {
  const qk_isa *isa;
  qk_space space;
  qk_strided strided;
} qk_a_operand;

/* Reads A, and makes it the stage's source. */
void qk_read_a_operand(qk_reader *reader, const qk_tensor *tensor, qk_matmul_stage *stage, qk_a_operand *a);

#endif
