/* A dense tensor seen along one axis, as [outer, length, inner]. */
#ifndef QK_AXIS_H
#define QK_AXIS_H

#include "step.h"

/* Parameters: outer, length, inner. */
typedef struct qk_along {
  size_t outer, length, inner;
} qk_along;

/* The elements of a tensor that has another length along the axis. */
static inline size_t qk_count_with_length(qk_reader *reader, const qk_along *along, size_t length) {
  return qk_times(reader, qk_times(reader, along->outer, along->inner), length);
}

static inline qk_along qk_read_along(qk_reader *reader, const qk_tensor *tensor) {
  qk_along along;
  along.outer = qk_read_size(reader);
  along.length = qk_read_size(reader);
  along.inner = qk_read_size(reader);
  if (reader->ok)
    qk_expect(reader,
              tensor->dtype != QK_ABSENT && tensor->count == qk_count_with_length(reader, &along, along.length));
  return along;
}

/* The offset of the first element of the i-th of the outer * inner lines along the axis. */
static inline ptrdiff_t qk_line_start(const qk_along *along, size_t i) {
  return (ptrdiff_t)(i / along->inner * along->length * along->inner + i % along->inner);
}

/* Single elements are worth no call. */
static inline void qk_copy_row(void *to, const void *from, size_t bytes) {
  if (bytes == 2) qk_copy(to, from, 2);
  else if (bytes == 4) qk_copy(to, from, 4);
  else qk_copy(to, from, bytes);
}

#endif
