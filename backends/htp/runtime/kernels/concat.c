/* concat: joins tensors that are each [outer, anything] along their second axis. Parameters: outer. */
#include "step.h"

typedef struct job {
  const qk_call *call;
  size_t outer, row_bytes, rows_per_task;
} job;

static void join_rows(void *context, size_t task, void *scratch) {
  (void)scratch;
  const job *j = context;
  const size_t first = task * j->rows_per_task, end = qk_min(first + j->rows_per_task, j->outer);
  char *to = j->call->outputs->data;
  for (const qk_tensor *part = j->call->inputs; part < j->call->inputs + j->call->input_count; part++) {
    size_t bytes = part->count / j->outer * qk_element_size(part->dtype);
    for (size_t row = first; bytes && row < end; row++)
      qk_copy(to + row * j->row_bytes, (const char *)part->data + row * bytes, bytes);
    to += bytes;
  }
}

qk_status qk_concat(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  job j = {.call = call, .outer = qk_read_size(&reader)};
  if (!reader.ok) return QK_INVALID;
  const qk_tensor *out = call->outputs;
  if (!out->count) return QK_OK;
  size_t left = out->count;
  for (size_t i = 0; i < call->input_count; i++) {
    const qk_tensor *part = &call->inputs[i];
    if (part->dtype != out->dtype || part->count > left || !j.outer || part->count % j.outer) return QK_INVALID;
    left -= part->count;
  }
  if (left) return QK_INVALID;
  j.row_bytes = out->count / j.outer * qk_element_size(out->dtype);
  j.rows_per_task = qk_items_per_task(call, j.outer, j.row_bytes / 8 + 16 * call->input_count);
  call->parallel(call, qk_ceil_div(j.outer, j.rows_per_task), join_rows, &j);
  return QK_OK;
}
