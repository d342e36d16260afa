/* matmul: epilogue(A * B + bias). Inputs: A, packed B, an optional bias, the epilogue's. Parameters: a stage, A's
 * strides. */
#include "matmul.h"

void qk_read_gemm_stage(qk_reader *reader, const qk_call *call, const qk_tensor *bias, const qk_tensor *out,
                        qk_matmul_stage *stage) {
  qk_read_epilogue(reader, call, out, &stage->epilogue);
  const qk_space *space = &stage->epilogue.space;
  stage->gemm = (qk_gemm){stage->epilogue.isa, space->batches, space->rows, space->columns, .k = qk_read_size(reader)};
  stage->bias = bias;
  qk_expect(reader, qk_is_bias(bias, space->columns));
}

void qk_read_matrices(qk_reader *reader, size_t count, qk_matmul_stage *stage) {
  const qk_space batches = qk_space_with(reader, &stage->epilogue.space, 1, 1);
  qk_read_strided(reader, &batches, &(qk_tensor){.count = count}, &stage->matrices);
}

void qk_read_matmul_stage(qk_reader *reader, const qk_call *call, const qk_tensor *panels, const qk_tensor *bias,
                          const qk_tensor *out, qk_matmul_stage *stage) {
  qk_read_gemm_stage(reader, call, bias, out, stage);
  stage->panels = panels;
  stage->packed_count = qk_packed_count(reader, stage->gemm.k, stage->gemm.columns);
  qk_read_matrices(reader, stage->packed_count ? panels->count / stage->packed_count : (size_t)QK_SIZE_LIMIT, stage);
  qk_expect(reader, qk_is_real(panels->dtype));
}

qk_weights qk_weights_of_batch(const qk_matmul_stage *stage, size_t batch) {
  size_t matrix = (size_t)qk_view_at(&stage->matrices, &stage->epilogue.space, batch, 0, 0).offset;
  const char *panels =
      (const char *)stage->panels->data + matrix * stage->packed_count * qk_element_size(stage->panels->dtype);
  return (qk_weights){panels, stage->panels->dtype, {stage->bias->data, stage->bias->dtype, 0, 0, 1}};
}

static void fetch_rows(const void *source, const qk_region *region, float *to) {
  const qk_a_operand *a = source;
  qk_view view = qk_view_at(&a->strided, &a->space, region->batch, region->row, region->column);
  a->isa->widen(to, QK_BLOCK_PITCH, &view, region->rows, region->columns);
}

void qk_read_a_operand(qk_reader *reader, const qk_tensor *tensor, qk_matmul_stage *stage, qk_a_operand *a) {
  a->isa = stage->epilogue.isa;
  a->space = qk_space_with(reader, &stage->epilogue.space, stage->gemm.rows, stage->gemm.k);
  qk_read_strided(reader, &a->space, tensor, &a->strided);
  qk_expect(reader, qk_is_real(tensor->dtype));
  stage->gemm.fetch = fetch_rows;
  stage->gemm.source = a;
}

typedef struct job {
  qk_matmul_stage stage;
  qk_a_operand a;
  const qk_tensor *out;
} job;

static void run_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const job *j = context;
  qk_weights weights = qk_weights_of_batch(&j->stage, region->batch);
  qk_destination to = {&j->stage.epilogue, *region, qk_dense_view(j->out, &j->stage.epilogue.space, region)};
  qk_gemm_region(&j->stage.gemm, &weights, region, scratch->tile, qk_round_up(region->columns, QK_PANEL_WIDTH), &to,
                 scratch);
}

qk_status qk_matmul(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return QK_INVALID;
  job j;
  qk_read_matmul_stage(&reader, call, &call->inputs[1], &call->inputs[2], j.out = call->outputs, &j.stage);
  qk_read_a_operand(&reader, &call->inputs[0], &j.stage, &j.a);
  if (!reader.ok) return QK_INVALID;
  qk_choose_tiles(call, call->inputs[0].dtype, call->inputs[1].dtype, &j.stage.gemm);
  qk_for_each_region(call, &j.stage.gemm, run_region, &j);
  return QK_OK;
}
