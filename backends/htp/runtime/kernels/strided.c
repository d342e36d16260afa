#include "strided.h"

static void measure(qk_reader *reader, qk_space *space) {
  space->batches = 1;
  for (size_t axis = 0; axis + 2 < space->rank; axis++)
    space->batches = qk_times(reader, space->batches, space->shape[axis]);
  space->rows = space->shape[space->rank - 2];
  space->columns = space->shape[space->rank - 1];
  space->count = qk_times(reader, qk_times(reader, space->rows, space->columns), space->batches);
}

void qk_read_space(qk_reader *reader, qk_space *space) {
  space->rank = (size_t)qk_read_between(reader, 2, QK_MAX_RANK);
  for (size_t axis = 0; axis < space->rank; axis++) space->shape[axis] = qk_read_size(reader);
  measure(reader, space);
}

qk_space qk_space_with(qk_reader *reader, const qk_space *space, size_t rows, size_t columns) {
  qk_space other = *space;
  other.shape[other.rank - 2] = rows;
  other.shape[other.rank - 1] = columns;
  measure(reader, &other);
  return other;
}

void qk_read_strided(qk_reader *reader, const qk_space *space, const qk_tensor *tensor, qk_strided *strided) {
  strided->data = tensor ? tensor->data : NULL;
  strided->dtype = tensor ? tensor->dtype : QK_ABSENT;
  int64_t lowest = qk_read_between(reader, -QK_SIZE_LIMIT, QK_SIZE_LIMIT), highest = lowest;
  strided->offset = (ptrdiff_t)lowest;
  for (size_t axis = 0; axis < space->rank; axis++) {
    int64_t stride = qk_read_between(reader, -QK_SIZE_LIMIT, QK_SIZE_LIMIT);
    strided->strides[axis] = (ptrdiff_t)stride;
    size_t steps = space->count ? space->shape[axis] - 1 : 0;
    if (stride < 0) lowest -= (int64_t)qk_times(reader, steps, (size_t)-stride);
    else highest += (int64_t)qk_times(reader, steps, (size_t)stride);
  }
  qk_expect(reader, !space->count || (tensor ? lowest >= 0 && highest < (int64_t)tensor->count
                                             : lowest >= -QK_SIZE_LIMIT && highest <= QK_SIZE_LIMIT));
}
