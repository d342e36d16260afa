/* Convolution as a GEMM whose rows are gathered from the image a block at a time. */
#include "conv.h"

#include "blocked.h"
#include "im2col.h"

typedef struct gathering {
  const qk_isa *isa;
  float *rows;
} gathering;

static void put(void *target, const qk_region *part, const qk_view *from) {
  const gathering *g = target;
  float *to = g->rows + part->row * QK_BLOCK_PITCH + part->column;
  if (from) return g->isa->widen(to, QK_BLOCK_PITCH, from, part->rows, part->columns);
  for (size_t row = 0; row < part->rows; row++) qk_fill(to + row * QK_BLOCK_PITCH, 0, part->columns * sizeof(float));
}

static void fetch_windows(const void *source, const qk_region *region, float *to) {
  const qk_conv_job *j = source;
  qk_gather_windows(&(qk_im2col){&j->geometry, j->x, j->group_channels, put, &(gathering){j->gemm.isa, to}}, region);
}

static qk_view bias_of(const qk_conv_job *j, size_t group) {
  return (qk_view){j->bias->data, j->bias->dtype, (ptrdiff_t)(group * j->gemm.columns), 0, 1};
}

static qk_destination destination_of(const qk_conv_job *j, const qk_region *region) {
  qk_region placed = {0, region->row, region->batch * j->gemm.columns + region->column, region->rows, region->columns};
  return (qk_destination){&j->epilogue, placed, qk_dense_view(j->out, &j->epilogue.space, &placed)};
}

static void run_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const qk_conv_job *j = context;
  size_t group = region->batch, pitch = qk_round_up(region->columns, QK_PANEL_WIDTH);
  size_t matrix_bytes = j->panels->count / j->gemm.batches * qk_element_size(j->panels->dtype);
  qk_weights weights = {(const char *)j->panels->data + group * matrix_bytes, j->panels->dtype, bias_of(j, group)};
  qk_destination to = destination_of(j, region);
  qk_gemm_region(&j->gemm, &weights, region, scratch->tile, pitch, &to, scratch);
}

/* All that does not depend on the kind of weights. */
static void read_convolution(qk_reader *reader, const qk_call *call, const qk_tensor *bias, qk_conv_job *j) {
  j->x = &call->inputs[0], j->panels = &call->inputs[1], j->bias = bias, j->out = call->outputs;
  qk_read_epilogue(reader, call, j->out, &j->epilogue);
  qk_read_geometry(reader, j->x, &j->geometry);
  size_t groups = (size_t)qk_read_between(reader, 1, QK_SIZE_LIMIT), outputs = j->epilogue.space.columns;
  j->group_channels = j->geometry.channels / groups;
  size_t k = qk_times(reader, j->geometry.taps, j->group_channels);
  j->gemm = (qk_gemm){j->epilogue.isa, groups, j->geometry.pixels, outputs / groups, k, fetch_windows, j, NULL};
  qk_expect(reader, qk_is_real(j->x->dtype) && j->epilogue.space.batches == 1 &&
                        j->epilogue.space.rows == j->geometry.pixels && outputs % groups == 0 &&
                        j->geometry.channels % groups == 0 && qk_is_bias(j->bias, outputs));
}

static bool read_job(const qk_call *call, qk_conv_job *j) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return false;
  read_convolution(&reader, call, &call->inputs[2], j);
  qk_choose_tiles(call, j->x->dtype, j->panels->dtype, &j->gemm);
  size_t packed = qk_times(&reader, j->gemm.batches, qk_packed_count(&reader, j->gemm.k, j->gemm.columns));
  return reader.ok && qk_is_real(j->panels->dtype) && j->panels->count == packed;
}

qk_status qk_conv(const qk_call *call) {
  qk_conv_job j;
  if (!read_job(call, &j)) return QK_INVALID;
  if (!qk_try_winograd(call, &j)) qk_for_each_region(call, &j.gemm, run_region, &j);
  return QK_OK;
}

size_t qk_conv_state_bytes(const qk_call *call) {
  qk_conv_job j;
  return read_job(call, &j) ? qk_winograd_bytes(call, &j) : 0;
}

/* wconv is conv with quantized filters. Inputs: x; those of blocked.h; an optional bias; the epilogue's. Parameters: as
 * conv's, and then those of blocked.h. */
typedef struct blocked_job {
  qk_conv_job conv;
  qk_blocked filters;
} blocked_job;

static void run_blocked_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const blocked_job *j = context;
  const qk_destination to = destination_of(&j->conv, region);
  qk_blocked_region(&j->conv.gemm, &j->filters, region->batch, bias_of(&j->conv, region->batch), region, &to, scratch);
}

qk_status qk_wconv(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 5, 1);
  if (!reader.ok) return QK_INVALID;
  blocked_job j;
  const qk_gemm *gemm = &j.conv.gemm;
  read_convolution(&reader, call, &call->inputs[4], &j.conv);
  qk_read_blocked(&reader, call, &call->inputs[1], gemm->batches, gemm->k, gemm->columns, &j.filters);
  if (!reader.ok) return QK_INVALID;
  qk_for_each_blocked_region(call, gemm, &j.filters, run_blocked_region, &j);
  return QK_OK;
}
