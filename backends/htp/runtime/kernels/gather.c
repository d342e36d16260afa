/* gather: out[o, i, :] = x[o, indices[i], :]. Inputs: x, indices. Parameters: the axis. */
#include "axis.h"

typedef struct job {
  qk_along along;
  const qk_tensor *x, *indices, *out;
  size_t row_bytes, count, rows_per_task;
  bool failed;
} job;

static void gather_rows(void *context, size_t task, void *scratch) {
  (void)scratch;
  job *j = context;
  const size_t bytes = j->row_bytes, first = task * j->rows_per_task, end = qk_min(first + j->rows_per_task, j->count);
  for (size_t i = first, outer = first / j->indices->count, position = first % j->indices->count, index; i < end; i++) {
    if (!qk_get_index(j->indices, position, j->along.length, &index)) {
      __atomic_store_n(&j->failed, true, __ATOMIC_RELAXED);
      return;
    }
    const char *from = (const char *)j->x->data + (outer * j->along.length + index) * bytes;
    char *to = (char *)j->out->data + i * bytes;
    qk_copy_row(to, from, bytes);
    if (++position == j->indices->count) position = 0, outer++;
  }
}

qk_status qk_gather(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 2, 1);
  job j = {.along = qk_read_along(&reader, call->inputs), .x = call->inputs, .out = call->outputs};
  if (!reader.ok) return QK_INVALID;
  j.indices = &call->inputs[1];
  size_t count = qk_count_with_length(&reader, &j.along, j.indices->count);
  if (!reader.ok || !qk_is_integer(j.indices->dtype) || j.out->dtype != j.x->dtype || j.out->count != count)
    return QK_INVALID;
  if (!count) return QK_OK;
  j.row_bytes = j.along.inner * qk_element_size(j.x->dtype);
  j.count = j.along.outer * j.indices->count;
  j.rows_per_task = qk_items_per_task(call, j.count, j.row_bytes / 8 + 8);
  call->parallel(call, qk_ceil_div(j.count, j.rows_per_task), gather_rows, &j);
  return j.failed ? QK_BAD_INDEX : QK_OK;
}
