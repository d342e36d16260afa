/* lookup: out[i] = table[the bits of x[i]], for integers of 8 or 16 bits. Inputs: x, the table. */
#include "step.h"

enum { CHUNK = 1024 };

typedef struct job {
  const qk_integer_isa *isa;
  const qk_tensor *x, *table, *out;
  size_t per_task;
} job;

static void look_up(void *context, size_t task, void *scratch) {
  (void)scratch;
  const job *j = context;
  const size_t first = task * j->per_task, end = qk_min(first + j->per_task, j->x->count);
  const bool from_bytes = qk_element_size(j->x->dtype) == 1, to_bytes = qk_element_size(j->out->dtype) == 1;
  const void *x = j->x->data, *table = j->table->data;
  void *out = j->out->data;
#define EACH(from, to) \
  for (size_t i = first; i < end; i++) ((to *)out)[i] = ((const to *)table)[((const from *)x)[i]]
  if (from_bytes && to_bytes) j->isa->look_up((uint8_t *)out + first, (const uint8_t *)x + first, table, end - first);
  else if (from_bytes) EACH(uint8_t, uint16_t);
  else if (to_bytes) EACH(uint16_t, uint8_t);
  else EACH(uint16_t, uint16_t);
#undef EACH
}

qk_status qk_lookup(const qk_call *call) {
  if (!qk_parameters(call, 2, 1).ok) return QK_INVALID;
  job j = {qk_step_of(call)->integers, &call->inputs[0], &call->inputs[1], call->outputs, 0};
  if (!qk_is_small_integer(j.x->dtype) || !qk_is_small_integer(j.out->dtype) || j.out->count != j.x->count ||
      !qk_holds(j.table, j.out->dtype, (size_t)1 << 8 * qk_element_size(j.x->dtype)))
    return QK_INVALID;
  j.per_task = CHUNK * qk_items_per_task(call, qk_ceil_div(j.x->count, CHUNK), CHUNK / 2);
  call->parallel(call, qk_ceil_div(j.x->count, j.per_task), look_up, &j);
  return QK_OK;
}
