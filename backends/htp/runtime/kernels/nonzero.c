/* nonzero: the flat int64 positions of a boolean tensor's true elements, in order. Their number is the step's extent,
 * and it is an error if they do not fit. Input: x. */
#include "step.h"

qk_status qk_nonzero(const qk_call *call) {
  const qk_tensor *x = call->inputs, *out = call->outputs;
  if (!qk_parameters(call, 1, 1).ok || !call->extent || x->dtype != QK_BOOL || out->dtype != QK_INT64)
    return QK_INVALID;
  size_t found = 0;
  for (size_t i = 0; i < x->count; i++) {
    if (!((const uint8_t *)x->data)[i]) continue;
    if (found < out->count) ((int64_t *)out->data)[found] = (int64_t)i;
    found++;
  }
  *call->extent = found;
  return QK_OK;
}
