/* check_sparse: a sparse tensor's indices as int64, if they lie within its shape and are not too many.
 * Input: the indices, a row for each entry. Parameters: the most entries; the size of each indexed axis. */
#include "step.h"

qk_status qk_check_sparse(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  const size_t capacity = qk_read_size(&reader), axes = reader.remaining;
  const qk_tensor *indices = call->inputs, *out = call->outputs;
  if (!reader.ok || !axes || !qk_is_integer(indices->dtype) || out->dtype != QK_INT64 || out->count != indices->count)
    return QK_INVALID;
  if (indices->count / axes > capacity) return QK_BAD_SPARSITY;
  for (size_t i = 0; i < indices->count; i++) {
    int64_t index = qk_get_integer(indices->data, indices->dtype, (ptrdiff_t)i);
    if (index < 0 || index >= reader.words[i % axes]) return QK_BAD_SPARSITY;
    ((int64_t *)out->data)[i] = index;
  }
  return QK_OK;
}
