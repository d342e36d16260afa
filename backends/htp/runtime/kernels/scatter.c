/* scatter: a copy of x, then out[o, indices[i], :] = fold(that, updates[o, i, :]) in the order of i.
 * Inputs: x, indices, updates. Parameters: the axis; the fold. */
#include "scatter.h"

qk_status qk_scatter(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  qk_along along = qk_read_along(&reader, call->inputs);
  if (!reader.ok) return QK_INVALID;
  const qk_tensor *x = &call->inputs[0], *indices = &call->inputs[1], *updates = &call->inputs[2], *out = call->outputs;
  size_t update_count = qk_count_with_length(&reader, &along, indices->count);
  const uint32_t fold = qk_read_scatter_fold(&reader, x->dtype);
  if (!reader.ok || !qk_is_integer(indices->dtype) || updates->dtype != x->dtype || updates->count != update_count ||
      out->dtype != x->dtype || out->count != x->count)
    return QK_INVALID;

  const size_t element = qk_element_size(x->dtype), row_bytes = along.inner * element;
  if (x->count) qk_copy(out->data, x->data, x->count * element);
  const char *from = updates->data;
  for (size_t outer = 0; update_count && outer < along.outer; outer++) {
    for (size_t i = 0, index; i < indices->count; i++, from += row_bytes) {
      if (!qk_get_index(indices, i, along.length, &index)) return QK_BAD_INDEX;
      char *to = (char *)out->data + (outer * along.length + index) * row_bytes;
      if (fold == QK_FOLD_REPLACE) qk_copy_row(to, from, row_bytes);
      else qk_fold_into(fold, x->dtype, to, from, along.inner);
    }
  }
  return QK_OK;
}
