/* buffer: QNN's Buffer, which keeps frames from run to run. Inputs: the frames, the padding value, an optional reset.
 * Parameters: the frames' axis; the buffer's size; its stride; its mode. */
#include "axis.h"

enum { BLOCKING, NON_BLOCKING_LEFT, NON_BLOCKING_RIGHT };

typedef struct state {
  size_t held;
  bool has_filled;
  char frames[]; /* Laid out as the output is. */
} state;

size_t qk_buffer_state_bytes(const qk_call *call) {
  return call->output_count ? sizeof(state) + call->outputs->count * qk_element_size(call->outputs->dtype) : 0;
}

static void repeat(char *to, const qk_tensor *value, size_t bytes) {
  for (size_t at = 0, size = qk_element_size(value->dtype); at < bytes; at += size) qk_copy(to + at, value->data, size);
}

qk_status qk_buffer(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  const qk_along along = qk_read_along(&reader, call->inputs);
  const size_t size = qk_read_size(&reader), stride = (size_t)qk_read_between(&reader, 1, (int64_t)size);
  const int64_t mode = qk_read_between(&reader, BLOCKING, NON_BLOCKING_RIGHT);
  const size_t count = qk_count_with_length(&reader, &along, size);
  if (!reader.ok) return QK_INVALID;
  const qk_tensor *x = &call->inputs[0], *padding = &call->inputs[1], *out = call->outputs;
  qk_step *step = qk_step_of(call);
  if (out->count != count || out->dtype != x->dtype || padding->dtype != x->dtype || padding->count != 1 ||
      step->state_bytes < qk_buffer_state_bytes(call))
    return QK_INVALID;

  state *s = step->state;
  if (qk_starts_afresh(step, &call->inputs[2])) s->held = 0, s->has_filled = false;
  const size_t leaving = s->held == size ? stride : 0, staying = s->held - leaving, held = staying + along.length;
  if (held > size) return QK_INVALID;
  s->held = held;
  s->has_filled |= held == size;
  step->state_ready = true;

  const size_t frame = along.inner * qk_element_size(x->dtype), gap = (size - held) * frame;
  const bool produces = mode != BLOCKING || held == size, at_right = mode == NON_BLOCKING_RIGHT && !s->has_filled;
  for (size_t i = 0; count && i < along.outer; i++) {
    char *line = s->frames + i * size * frame, *to = (char *)out->data + i * size * frame;
    for (size_t at = 0; leaving && at < staying; at += leaving) /* In pieces that cannot overlap. */
      qk_copy(line + at * frame, line + (at + leaving) * frame, qk_min(leaving, staying - at) * frame);
    qk_copy(line + staying * frame, (const char *)x->data + i * along.length * frame, along.length * frame);
    if (!produces) continue;
    qk_copy(at_right ? to + gap : to, line, held * frame);
    repeat(at_right ? to : to + held * frame, padding, gap);
  }
  return produces ? QK_OK : QK_NOT_PRODUCED;
}
