/* wgather: out[i, :] = column indices[i] of a quantized matrix, dequantized. So an embedding can share the weights of
 * the output layer that it is tied to. Inputs: indices; those of blocked.h. Parameters: K; the columns; blocked.h's. */
#include "blocked.h"

typedef struct job {
  qk_blocked blocked;
  const qk_tensor *indices, *out;
  size_t k, columns, per_task;
  bool failed;
} job;

static void dequantize_column(float *to, const qk_blocked_panel *panel, size_t column, size_t count) {
  for (size_t first = 0, at = column; first < count; first += panel->block, at += QK_INTEGER_PANEL) {
    const float scale = qk_get_float(panel->scales, panel->half_scales ? QK_FLOAT16 : QK_FLOAT32, (ptrdiff_t)at);
    const int zero = panel->zeros ? panel->zeros[at] : panel->nibbles ? 8 : 0;
    for (size_t k = first; k < qk_min(first + panel->block, count); k++) {
      const int8_t byte =
          (int8_t)panel->weights[(k / (panel->nibbles ? 8 : 4) * QK_INTEGER_PANEL + column) * 4 + k % 4];
      to[k] = (float)((panel->nibbles ? (uint8_t)byte >> (k & 4) & 15 : byte) - zero) * scale;
    }
  }
}

static void gather_columns(void *context, size_t task, void *scratch) {
  (void)scratch;
  job *j = context;
  for (size_t i = task * j->per_task, index; i < qk_min((task + 1) * j->per_task, j->indices->count); i++) {
    if (!qk_get_index(j->indices, i, j->columns, &index)) return __atomic_store_n(&j->failed, true, __ATOMIC_RELAXED);
    const qk_blocked_panel panel = qk_blocked_panel_at(&j->blocked, index / QK_INTEGER_PANEL);
    dequantize_column((float *)j->out->data + i * j->k, &panel, index % QK_INTEGER_PANEL, j->k);
  }
}

qk_status qk_wgather(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 4, 1);
  if (!reader.ok) return QK_INVALID;
  job j = {.indices = call->inputs, .out = call->outputs};
  j.k = qk_read_size(&reader);
  j.columns = qk_read_size(&reader);
  qk_read_blocked(&reader, call, &call->inputs[1], 1, j.k, j.columns, &j.blocked);
  qk_expect(&reader, qk_holds(j.out, QK_FLOAT32, qk_times(&reader, j.indices->count, j.k)));
  if (!reader.ok || !qk_is_integer(j.indices->dtype)) return QK_INVALID;
  if (!j.out->count) return QK_OK;
  j.per_task = qk_items_per_task(call, j.indices->count, 4 * j.k);
  call->parallel(call, qk_ceil_div(j.indices->count, j.per_task), gather_columns, &j);
  return j.failed ? QK_BAD_INDEX : QK_OK;
}
