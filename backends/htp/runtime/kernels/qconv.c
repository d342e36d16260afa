/* qconv: an integer convolution, whose padding is x's zero point. Inputs: those of qgemm.h, with a matrix
 * [taps * channels, outputs] for each group. Parameters: the geometry; the groups; the outputs of each; a qgemm. */
#include "qconv.h"

#include "im2col.h"

typedef struct gathering {
  const qk_integer_isa *isa;
  const qk_tensor *x;
  qk_integer_scratch *scratch;
} gathering;

static void put(void *target, const qk_region *part, const qk_view *from) {
  const gathering *g = target;
  const size_t size = qk_element_size(g->x->dtype);
  char *to = g->scratch->gathered + part->row * QK_STAGED_PITCH + part->column * size;
  const char *padding = g->scratch->padding;
  if (!from)
    return g->isa->copy(to, QK_STAGED_PITCH, padding, 0, padding + sizeof g->scratch->padding, part->rows,
                        part->columns * size);
  g->isa->copy(to, QK_STAGED_PITCH, (const char *)from->data + from->offset * (ptrdiff_t)size,
               from->row_stride * (ptrdiff_t)size, qk_end_of(g->x), part->rows, part->columns * size);
}

static void stage_windows(const void *source, const qk_region *region, const qk_staging *staging,
                          qk_integer_scratch *scratch) {
  const qk_qconv_job *j = source;
  gathering target = {j->gemm.isa, &j->gemm.inputs[QK_QGEMM_A], scratch};
  const size_t size = qk_element_size(target.x->dtype);
  qk_gather_windows(&(qk_im2col){&j->geometry, target.x, j->group_channels, put, &target}, region);
  const qk_view gathered = {scratch->gathered, target.x->dtype, 0, (ptrdiff_t)(QK_STAGED_PITCH / size), 1};
  j->gemm.isa->stage(scratch->a, &gathered, scratch->gathered + sizeof scratch->gathered, region->rows, region->columns,
                     staging);
}

static void run_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const qk_qconv_job *j = context;
  const size_t group = region->batch, outputs = j->gemm.sizes.batches * j->gemm.sizes.columns;
  const size_t offset = region->row * outputs + group * j->gemm.sizes.columns + region->column;
  const qk_view out = {j->out->data, j->out->dtype, (ptrdiff_t)offset, (ptrdiff_t)outputs, 1};
  qk_fill_padding(j->gemm.isa, j->gemm.inputs[QK_QGEMM_A].dtype, j->gemm.a_zero, &scratch->integers);
  qk_qgemm_region(&j->gemm, region, group, group, &out, &scratch->integers);
}

static bool read_job(const qk_call *call, qk_qconv_job *j) {
  qk_reader reader = qk_parameters(call, QK_QGEMM_INPUTS, 1);
  if (!reader.ok) return false;
  j->out = call->outputs, j->gemm.stage = stage_windows, j->gemm.source = j;
  qk_read_geometry(&reader, &call->inputs[QK_QGEMM_A], &j->geometry);
  const size_t groups = (size_t)qk_read_between(&reader, 1, QK_SIZE_LIMIT), columns = qk_read_size(&reader);
  j->group_channels = j->geometry.channels / groups;
  j->gemm.sizes =
      (qk_gemm_sizes){groups, j->geometry.pixels, columns, qk_times(&reader, j->geometry.taps, j->group_channels)};
  qk_read_qgemm(&reader, call, groups, &j->gemm);
  const size_t count = qk_times(&reader, j->geometry.pixels, qk_times(&reader, groups, columns));
  return reader.ok && j->geometry.channels % groups == 0 && j->gemm.matrices >= groups && j->out->count == count;
}

qk_status qk_qconv(const qk_call *call) {
  qk_qconv_job j;
  if (!read_job(call, &j)) return QK_INVALID;
  if (!qk_try_qwinograd(call, &j)) qk_for_each_qgemm_region(call, &j.gemm, run_region, &j);
  return QK_OK;
}

size_t qk_qconv_state_bytes(const qk_call *call) {
  qk_qconv_job j;
  return read_job(call, &j) ? qk_qwinograd_bytes(call, &j) : 0;
}
