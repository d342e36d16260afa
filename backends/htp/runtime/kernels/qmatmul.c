/* qmatmul: requantize((A - its zero point) * (B - its zero points)). Inputs: those of qgemm.h. Parameters: a space
 * (batches, rows, columns); K; the strides of B's matrices over (batches, 1, 1); A's over (batches, rows, K); a qgemm.
 */
#include "qgemm.h"

typedef struct job {
  qk_qgemm gemm;
  const qk_isa *floats;
  qk_space space, a_space;
  qk_strided matrices, a;
  const qk_tensor *out;
} job;

static void stage_rows(const void *source, const qk_region *region, const qk_staging *staging,
                       qk_integer_scratch *scratch) {
  const job *j = source;
  qk_view view = qk_view_at(&j->a, &j->a_space, region->batch, region->row, region->column);
  const char *end = qk_end_of(&j->gemm.inputs[QK_QGEMM_A]);
  if (view.column_stride != 1) {
    const size_t pitch = QK_STAGED_PITCH / qk_element_size(view.dtype);
    j->floats->move(scratch->gathered, pitch, &view, region->rows, region->columns);
    view = (qk_view){scratch->gathered, view.dtype, 0, (ptrdiff_t)pitch, 1};
    end = scratch->gathered + sizeof scratch->gathered;
  }
  j->gemm.isa->stage(scratch->a, &view, end, region->rows, region->columns, staging);
}

static void run_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const job *j = context;
  const size_t matrix = (size_t)qk_view_at(&j->matrices, &j->space, region->batch, 0, 0).offset;
  const qk_view out = qk_dense_view(j->out, &j->space, region);
  qk_qgemm_region(&j->gemm, region, matrix, 0, &out, &scratch->integers);
}

qk_status qk_qmatmul(const qk_call *call) {
  qk_reader reader = qk_parameters(call, QK_QGEMM_INPUTS, 1);
  if (!reader.ok) return QK_INVALID;
  job j = {.gemm = {.stage = stage_rows, .source = &j}, .floats = qk_step_of(call)->isa, .out = call->outputs};
  qk_read_space(&reader, &j.space);
  j.gemm.sizes = (qk_gemm_sizes){j.space.batches, j.space.rows, j.space.columns, qk_read_size(&reader)};
  const size_t padded_columns = qk_round_up(j.space.columns, QK_INTEGER_PANEL);
  const qk_tensor matrices = {.count = padded_columns ? call->inputs[QK_QGEMM_B_SUMS].count / padded_columns
                                                      : (size_t)QK_SIZE_LIMIT};
  const qk_space batches = qk_space_with(&reader, &j.space, 1, 1);
  qk_read_strided(&reader, &batches, &matrices, &j.matrices);
  j.a_space = qk_space_with(&reader, &j.space, j.space.rows, j.gemm.sizes.k);
  qk_read_strided(&reader, &j.a_space, &call->inputs[QK_QGEMM_A], &j.a);
  qk_read_qgemm(&reader, call, 1, &j.gemm);
  if (!reader.ok || j.out->count != j.space.count) return QK_INVALID;
  qk_for_each_qgemm_region(call, &j.gemm, run_region, &j);
  return QK_OK;
}
