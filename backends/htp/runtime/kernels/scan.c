/* scan: running sums along an axis, in float32 for floats. Input: x. Words: the axis; exclusive; reverse. */
#include "axis.h"

qk_status qk_scan(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  const qk_tensor *x = call->inputs, *out = call->outputs;
  qk_along along = qk_read_along(&reader, x);
  bool exclusive = qk_read(&reader), reverse = qk_read(&reader);
  if (!reader.ok || out->count != x->count) return QK_INVALID;
  bool real = qk_is_real(x->dtype);
  if (real ? out->dtype != QK_FLOAT32 : !qk_is_integer(x->dtype) || out->dtype != x->dtype) return QK_INVALID;

  for (size_t line = 0; x->count && line < along.outer * along.inner; line++) {
    double sum = 0; /* A float32 sum would stop growing once it dwarfs its terms. */
    int64_t total = 0;
    for (size_t i = 0; i < along.length; i++) {
      ptrdiff_t at = qk_line_start(&along, line) + (ptrdiff_t)((reverse ? along.length - 1 - i : i) * along.inner);
      if (real) {
        double next = sum + qk_get_float(x->data, x->dtype, at);
        ((float *)out->data)[at] = (float)(exclusive ? sum : next);
        sum = next;
      } else {
        int64_t next = qk_fold_integers(QK_FOLD_SUM, x->dtype, total, qk_get_integer(x->data, x->dtype, at));
        qk_set_integer(out->data, out->dtype, at, exclusive ? total : next);
        total = next;
      }
    }
  }
  return QK_OK;
}
