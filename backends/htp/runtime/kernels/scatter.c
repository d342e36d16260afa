/* scatter: a copy of x, then out[o, indices[i], :] = fold(that, updates[o, i, :]) in the order of i.
 * Floats that are folded, not replaced, must be float32. Inputs: x, indices, updates. Parameters: the axis; the fold.
 */
#include "axis.h"

static void fold_row(uint32_t fold, uint32_t dtype, void *to, const void *from, size_t count) {
  for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
    if (dtype == QK_FLOAT32) {
      ((float *)to)[i] = qk_fold_floats(fold, ((float *)to)[i], ((const float *)from)[i]);
    } else {
      int64_t folded = qk_fold_integers(fold, dtype, qk_get_integer(to, dtype, i), qk_get_integer(from, dtype, i));
      qk_set_integer(to, dtype, i, dtype == QK_BOOL ? folded != 0 : folded);
    }
  }
}

qk_status qk_scatter(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  qk_along along = qk_read_along(&reader, call->inputs);
  uint32_t fold = (uint32_t)qk_read_between(&reader, QK_FOLD_SUM, QK_FOLD_REPLACE);
  if (!reader.ok) return QK_INVALID;
  const qk_tensor *x = &call->inputs[0], *indices = &call->inputs[1], *updates = &call->inputs[2], *out = call->outputs;
  size_t update_count = qk_count_with_length(&reader, &along, indices->count);
  bool foldable = fold <= QK_FOLD_MIN && x->dtype != QK_FLOAT16 && x->dtype != QK_FLOAT64;
  if (!reader.ok || !qk_is_integer(indices->dtype) || updates->dtype != x->dtype || updates->count != update_count ||
      out->dtype != x->dtype || out->count != x->count || !(fold == QK_FOLD_REPLACE || foldable))
    return QK_INVALID;

  const size_t element = qk_element_size(x->dtype), row_bytes = along.inner * element;
  if (x->count) qk_copy(out->data, x->data, x->count * element);
  for (size_t row = 0, index; update_count && row < along.outer * indices->count; row++) {
    if (!qk_get_index(indices, row % indices->count, along.length, &index)) return QK_BAD_INDEX;
    char *to = (char *)out->data + (row / indices->count * along.length + index) * row_bytes;
    const char *from = (const char *)updates->data + row * row_bytes;
    if (fold == QK_FOLD_REPLACE) qk_copy(to, from, row_bytes);
    else fold_row(fold, x->dtype, to, from, along.inner);
  }
  return QK_OK;
}
