#include "strided.h"

#include "isa/hvx.h"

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

static inline void copy_row(char *to, const char *from, size_t bytes) {
  size_t done = qk_hvx_copy(to, from, bytes);
  qk_copy(to + done, from + done, bytes - done);
}

static inline __attribute__((always_inline)) void move_elements(char *to, size_t pitch, qk_view from, size_t rows,
                                                                size_t columns, size_t size) {
  const char *origin = (const char *)from.data + from.offset * (ptrdiff_t)size;
  for (size_t row = 0; row < rows; row++, to += pitch * size) {
    const char *source = origin + (ptrdiff_t)row * from.row_stride * (ptrdiff_t)size;
    if (from.column_stride == 1 && columns * size == 32) qk_copy(to, source, 32); /* A panel's row: worth no call. */
    else if (from.column_stride == 1) copy_row(to, source, columns * size);
    else
      for (size_t i = 0; i < columns; i++)
        qk_copy(to + i * size, source + (ptrdiff_t)(i * size) * from.column_stride, size);
  }
}

void qk_move(void *to, size_t pitch, const qk_view *from, size_t rows, size_t columns) {
  switch (qk_element_size(from->dtype)) {
    case 1: move_elements(to, pitch, *from, rows, columns, 1); break;
    case 2: move_elements(to, pitch, *from, rows, columns, 2); break;
    case 4: move_elements(to, pitch, *from, rows, columns, 4); break;
    case 8: move_elements(to, pitch, *from, rows, columns, 8); break;
  }
}
