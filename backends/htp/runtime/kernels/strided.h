/* Loops over any number of axes, and tensors read along them with strides. */
#ifndef QK_STRIDED_H
#define QK_STRIDED_H

#include "step.h"

/* Parameters: the rank, at least 2, then each size. The last two axes are rows and columns; the others are batches. */
typedef struct qk_space {
  size_t rank, shape[QK_MAX_RANK];
  size_t batches, rows, columns, count;
} qk_space;

/* Parameters: the offset, then a stride for each axis of a space. */
typedef struct qk_strided {
  void *data;
  uint32_t dtype;
  ptrdiff_t offset, strides[QK_MAX_RANK];
} qk_strided;

void qk_read_space(qk_reader *reader, qk_space *space);

/* The same batches, with other rows and columns. */
qk_space qk_space_with(qk_reader *reader, const qk_space *space, size_t rows, size_t columns);

/* Checks that every place in the space falls inside the tensor. With no tensor, the offsets are the values. */
void qk_read_strided(qk_reader *reader, const qk_space *space, const qk_tensor *tensor, qk_strided *strided);

/* The rows and columns from a place onwards. */
static inline qk_view qk_view_at(const qk_strided *strided, const qk_space *space, size_t batch, size_t row,
                                 size_t column) {
  size_t axis = space->rank - 2;
  qk_view view = {strided->data, strided->dtype, strided->offset, strided->strides[axis], strided->strides[axis + 1]};
  view.offset += (ptrdiff_t)row * view.row_stride + (ptrdiff_t)column * view.column_stride;
  for (; batch; batch /= space->shape[axis]) {
    axis--;
    view.offset += (ptrdiff_t)(batch % space->shape[axis]) * strided->strides[axis];
  }
  return view;
}

#endif
