/* top_k: the int64 positions of each row's k best elements, best first. NaN is the largest; of equals, the first wins.
 * Input: x. Parameters: the axis, which must be the last; k; whether the largest are best. */
#include "axis.h"

enum { CHUNK = QK_BLOCK_COLUMNS, GLANCE = 16 };

typedef struct job {
  const qk_isa *isa;
  qk_along along;
  size_t k, rows_per_task;
  bool largest;
  const qk_tensor *x, *out;
} job;

/* The higher, the better. */
static int64_t merit(const job *j, ptrdiff_t row, int64_t position) {
  /* The positions are read back from the output, so the clamp keeps even a damaged plan inside the row. */
  int64_t rank = qk_get_rank(j->x->data, j->x->dtype, row + (ptrdiff_t)qk_min((size_t)position, j->along.length - 1));
  return j->largest ? rank : ~rank;
}

static bool is_worse(const job *j, ptrdiff_t row, int64_t a, int64_t b) {
  int64_t merit_a = merit(j, row, a), merit_b = merit(j, row, b);
  return merit_a == merit_b ? a > b : merit_a < merit_b;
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

/* Lets the elements from `begin` to `end` into the heap, where they beat its worst. */
static void admit(const job *j, ptrdiff_t row, int64_t *heap, size_t begin, size_t end) {
  int64_t worst = merit(j, row, heap[0]);
  for (int64_t next = (int64_t)begin; next < (int64_t)end; next++) {
    if (merit(j, row, next) <= worst) continue;
    sift_down(j, row, heap, j->k, 0, next);
    worst = merit(j, row, heap[0]);
  }
}

/* Most of a long row is worse than the heap's worst, which a glance at several floats at once shows. */
static size_t admit_chunks(const job *j, ptrdiff_t row, int64_t *heap, float *chunk) {
  const float sign = j->largest ? 1 : -1;
  size_t next = j->k;
  for (; j->along.length - next >= CHUNK; next += CHUNK) {
    j->isa->widen(chunk, 0, &(qk_view){j->x->data, j->x->dtype, row + (ptrdiff_t)next, 0, 1}, 1, CHUNK);
    const ptrdiff_t top = row + (ptrdiff_t)qk_min((size_t)heap[0], j->along.length - 1);
    const float worst = sign * qk_get_float(j->x->data, j->x->dtype, top);
    for (size_t at = 0; at < CHUNK; at += GLANCE) {
      int beaten = 0;
      _Pragma("nounroll") for (size_t i = at; i < at + GLANCE; i++) beaten += sign * chunk[i] <= worst;
      if (beaten < GLANCE) admit(j, row, heap, next + at, next + at + GLANCE);
    }
  }
  return next;
}

static void select_rows(void *context, size_t task, void *memory) {
  const job *j = context;
  qk_scratch *scratch = memory;
  for (size_t i = task * j->rows_per_task; i < qk_min((task + 1) * j->rows_per_task, j->along.outer); i++) {
    ptrdiff_t row = (ptrdiff_t)(i * j->along.length);
    int64_t *heap = (int64_t *)j->out->data + i * j->k;
    for (size_t at = j->k; at-- > 0;) sift_down(j, row, heap, j->k, at, (int64_t)at);
    admit(j, row, heap, qk_is_real(j->x->dtype) ? admit_chunks(j, row, heap, scratch->bias) : j->k, j->along.length);
    for (size_t size = j->k; --size > 0;) {
      int64_t last = heap[size];
      heap[size] = heap[0];
      sift_down(j, row, heap, size, 0, last);
    }
  }
}

qk_status qk_top_k(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  job j = {qk_step_of(call)->isa, qk_read_along(&reader, call->inputs), .x = call->inputs, .out = call->outputs};
  j.k = qk_read_index(&reader, j.along.length + 1);
  j.largest = qk_read(&reader);
  if (!reader.ok || j.along.inner != 1 || j.x->dtype == QK_FLOAT64 || j.out->dtype != QK_INT64 ||
      j.out->count != j.along.outer * j.k)
    return QK_INVALID;
  j.rows_per_task = qk_items_per_task(call, j.along.outer, 4 * j.along.length + 100 * j.k);
  if (j.k) call->parallel(call, qk_ceil_div(j.along.outer, j.rows_per_task), select_rows, &j);
  return QK_OK;
}
