#include "qnnkit_half.h"
#include "qnnkit_kernel.h"

QK_EXPORT qk_status cube_f16(const qk_call *call) {
  if (call->input_count != 1 || call->output_count != 1) return QK_INVALID;
  const qk_tensor *x = call->inputs, *y = call->outputs;
  if (x->dtype != QK_FLOAT16 || y->dtype != QK_FLOAT16 || x->count != y->count) return QK_INVALID;
  for (size_t i = 0; i < x->count; i++) {
    float value = qk_float_from_half(((const uint16_t *)x->data)[i]);
    ((uint16_t *)y->data)[i] = qk_half_from_float(value * value * value);
  }
  return QK_OK;
}
