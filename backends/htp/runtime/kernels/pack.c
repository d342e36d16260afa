/* pack: lays matrices out in panels. Input: the matrices.
 * Parameters: a space (matrices..., k..., columns) in which k may take several axes; how many; the strides. */
#include "gemm.h"

typedef struct job {
  const qk_isa *isa;
  qk_space space;
  qk_strided from;
  const qk_tensor *out;
  size_t runs; /* The space's batches in one matrix: each is a run of `rows` steps of K. */
  size_t panels, count, panels_per_task;
} job;

static void pack_panels(void *context, size_t task, void *scratch) {
  (void)scratch;
  const job *j = context;
  const size_t rows = j->space.rows, run_bytes = rows * QK_PANEL_WIDTH * qk_element_size(j->out->dtype);
  for (size_t i = task * j->panels_per_task; i < qk_min((task + 1) * j->panels_per_task, j->count); i++) {
    size_t column = i % j->panels * QK_PANEL_WIDTH, columns = qk_min(j->space.columns - column, QK_PANEL_WIDTH);
    char *to = (char *)j->out->data + i * j->runs * run_bytes;
    if (columns < QK_PANEL_WIDTH) qk_fill(to, 0, j->runs * run_bytes);
    for (size_t run = 0; run < j->runs; run++) {
      qk_view from = qk_view_at(&j->from, &j->space, i / j->panels * j->runs + run, 0, column);
      j->isa->move(to + run * run_bytes, QK_PANEL_WIDTH, &from, rows, columns);
    }
  }
}

qk_status qk_pack(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  if (!reader.ok) return QK_INVALID;
  job j = {.isa = qk_step_of(call)->isa, .out = call->outputs, .runs = 1};
  qk_read_space(&reader, &j.space);
  size_t k_axes = (size_t)qk_read_between(&reader, 1, (int64_t)j.space.rank - 1);
  qk_read_strided(&reader, &j.space, call->inputs, &j.from);
  for (size_t i = 1; i < k_axes; i++) j.runs = qk_times(&reader, j.runs, j.space.shape[j.space.rank - 2 - i]);
  size_t packed = qk_packed_count(&reader, qk_times(&reader, j.space.batches, j.space.rows), j.space.columns);
  if (!reader.ok || j.out->count != packed || j.out->dtype != j.from.dtype) return QK_INVALID;
  if (!packed) return QK_OK;
  j.panels = qk_ceil_div(j.space.columns, QK_PANEL_WIDTH);
  j.count = j.space.batches / j.runs * j.panels;
  j.panels_per_task = qk_items_per_task(call, j.count, j.runs * j.space.rows * QK_PANEL_WIDTH);
  call->parallel(call, qk_ceil_div(j.count, j.panels_per_task), pack_panels, &j);
  return QK_OK;
}
