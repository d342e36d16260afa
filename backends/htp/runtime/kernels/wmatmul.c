/* wmatmul: epilogue(A * B + bias), for real A and quantized B. Inputs: A; those of blocked.h; an optional bias; the
 * epilogue's. Parameters: as matmul's, and then those of blocked.h. */
#include "blocked.h"
#include "matmul.h"

typedef struct job {
  qk_matmul_stage stage;
  qk_a_operand a;
  qk_blocked blocked;
  const qk_tensor *out;
} job;

static void run_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const job *j = context;
  const qk_space *space = &j->stage.epilogue.space;
  const size_t matrix = (size_t)qk_view_at(&j->stage.matrices, space, region->batch, 0, 0).offset;
  const qk_destination to = {&j->stage.epilogue, *region, qk_dense_view(j->out, space, region)};
  const qk_view bias = {j->stage.bias->data, j->stage.bias->dtype, 0, 0, 1};
  qk_blocked_region(&j->stage.gemm, &j->blocked, matrix, bias, region, &to, scratch);
}

qk_status qk_wmatmul(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 5, 1);
  if (!reader.ok) return QK_INVALID;
  job j;
  qk_read_gemm_stage(&reader, call, &call->inputs[4], j.out = call->outputs, &j.stage);
  const size_t matrices = call->inputs[1].rank ? call->inputs[1].shape[0] : 0;
  qk_read_matrices(&reader, matrices, &j.stage);
  qk_read_a_operand(&reader, call->inputs, &j.stage, &j.a);
  qk_read_blocked(&reader, call, &call->inputs[1], matrices, j.stage.gemm.k, j.stage.gemm.columns, &j.blocked);
  if (!reader.ok) return QK_INVALID;
  qk_for_each_blocked_region(call, &j.stage.gemm, &j.blocked, run_region, &j);
  return QK_OK;
}
