/* The Relu family on 8- and 16-bit fixed point: dequantize, clamp, and store in the output's own form. */
#include <stdbool.h>

#include "qnnkit_encoding.h"
#include "qnnkit_half.h"
#include "qnnkit_kernel.h"

static bool is_fixed_point(const qk_tensor *tensor, qk_encoding encoding) {
  return encoding.count && (tensor->dtype == QK_UINT8 || tensor->dtype == QK_UINT16 || tensor->dtype == QK_INT8 ||
                            tensor->dtype == QK_INT16);
}

/* How many elements in a row share a scale. 0 if the encoding does not fit the tensor. */
static size_t channel_length(const qk_tensor *tensor, qk_encoding encoding) {
  if (encoding.count <= 1) return tensor->count;
  if (encoding.axis >= tensor->rank || tensor->shape[encoding.axis] != encoding.count) return 0;
  size_t length = 1;
  for (uint32_t axis = encoding.axis + 1; axis < tensor->rank; axis++) length *= tensor->shape[axis];
  return length;
}

static void store(const qk_tensor *y, size_t i, float real, qk_encoding to, size_t channel) {
  switch (y->dtype) {
    case QK_UINT8: ((uint8_t *)y->data)[i] = (uint8_t)qk_fixed_from_real(real, to, channel, 0, UINT8_MAX); break;
    case QK_INT8: ((int8_t *)y->data)[i] = (int8_t)qk_fixed_from_real(real, to, channel, INT8_MIN, INT8_MAX); break;
    case QK_UINT16: ((uint16_t *)y->data)[i] = (uint16_t)qk_fixed_from_real(real, to, channel, 0, UINT16_MAX); break;
    case QK_INT16:
      ((int16_t *)y->data)[i] = (int16_t)qk_fixed_from_real(real, to, channel, INT16_MIN, INT16_MAX);
      break;
    case QK_FLOAT16: ((uint16_t *)y->data)[i] = qk_half_from_float(real); break;
    default: ((float *)y->data)[i] = real;
  }
}

static qk_status clamp(const qk_call *call, float low, float high) {
  if (call->input_count != 1 || call->output_count != 1) return QK_INVALID;
  const qk_tensor *x = call->inputs, *y = call->outputs;
  const qk_encoding from = qk_encoding_of(call, x), to = qk_encoding_of(call, y);
  if (!from.count || (x->dtype != QK_UINT8 && x->dtype != QK_UINT16) || x->count != y->count) return QK_INVALID;
  if (!is_fixed_point(y, to) && y->dtype != QK_FLOAT16 && y->dtype != QK_FLOAT32) return QK_INVALID;
  const size_t x_length = channel_length(x, from), y_length = channel_length(y, to);
  if (x->count && (!x_length || !y_length)) return QK_INVALID;
  for (size_t i = 0; i < x->count; i++) {
    const int32_t stored = x->dtype == QK_UINT8 ? ((const uint8_t *)x->data)[i] : ((const uint16_t *)x->data)[i];
    const float real = qk_real_from_fixed(stored, from, from.count > 1 ? i / x_length % from.count : 0);
    store(y, i, real < low ? low : real > high ? high : real, to, to.count > 1 ? i / y_length % to.count : 0);
  }
  return QK_OK;
}

QK_EXPORT qk_status relu_fixed(const qk_call *call) { return clamp(call, 0, __builtin_inff()); }

QK_EXPORT qk_status relu1_fixed(const qk_call *call) { return clamp(call, -1, 1); }

QK_EXPORT qk_status relux_fixed(const qk_call *call) {
  return call->float_count == 1 ? clamp(call, 0, call->floats[0]) : QK_INVALID;
}
