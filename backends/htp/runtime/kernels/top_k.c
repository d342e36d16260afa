/* top_k: the int64 positions of each row's k best elements, best first. NaN is the largest; of equals, the first wins.
 * Input: x. Words: the axis, which must be the last; k; whether the largest are best. */
#include "axis.h"

typedef struct job {
  qk_along along;
  size_t k, rows_per_task;
  bool largest;
  const qk_tensor *x, *out;
} job;

static bool is_worse(const job *j, ptrdiff_t row, int64_t a, int64_t b) {
  /* The positions are read back from the output, so the clamp keeps even a damaged plan inside the row. */
  int64_t rank_a = qk_get_rank(j->x->data, j->x->dtype, row + (ptrdiff_t)qk_min((size_t)a, j->along.length - 1));
  int64_t rank_b = qk_get_rank(j->x->data, j->x->dtype, row + (ptrdiff_t)qk_min((size_t)b, j->along.length - 1));
  return rank_a == rank_b ? a > b : (rank_a < rank_b) == j->largest;
}

/* Puts a position at its place under `at`, in a heap whose top is its worst. */
static void sift_down(const job *j, ptrdiff_t row, int64_t *heap, size_t size, size_t at, int64_t position) {
  for (size_t child; (child = 2 * at + 1) < size; at = child) {
    if (child + 1 < size && is_worse(j, row, heap[child + 1], heap[child])) child++;
    if (!is_worse(j, row, heap[child], position)) break;
    heap[at] = heap[child];
  }
  heap[at] = position;
}

static void select_rows(void *context, size_t task, void *scratch) {
  (void)scratch;
  const job *j = context;
  for (size_t i = task * j->rows_per_task; i < qk_min((task + 1) * j->rows_per_task, j->along.outer); i++) {
    ptrdiff_t row = qk_line_start(&j->along, i);
    int64_t *heap = (int64_t *)j->out->data + i * j->k;
    for (size_t at = j->k; at-- > 0;) sift_down(j, row, heap, j->k, at, (int64_t)at);
    for (size_t next = j->k; next < j->along.length; next++)
      if (is_worse(j, row, heap[0], (int64_t)next)) sift_down(j, row, heap, j->k, 0, (int64_t)next);
    for (size_t size = j->k; --size > 0;) {
      int64_t last = heap[size];
      heap[size] = heap[0];
      sift_down(j, row, heap, size, 0, last);
    }
  }
}

qk_status qk_top_k(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  job j = {.along = qk_read_along(&reader, call->inputs), .x = call->inputs, .out = call->outputs};
  j.k = qk_read_index(&reader, j.along.length + 1);
  j.largest = qk_read(&reader);
  if (!reader.ok || j.along.inner != 1 || j.x->dtype == QK_FLOAT64 || j.out->dtype != QK_INT64 ||
      j.out->count != j.along.outer * j.k)
    return QK_INVALID;
  j.rows_per_task = qk_items_per_task(call, j.along.outer, 16 * j.along.length);
  if (j.k) call->parallel(call, qk_ceil_div(j.along.outer, j.rows_per_task), select_rows, &j);
  return QK_OK;
}
