/* gather_elements: out[o, j, i] = x[o, indices[o, j, i], i]. Inputs: x, indices. Parameters: the axis; how many j.
 *
 * scatter_elements: a copy of x, then out[o, indices[o, j, i], i] = fold(that, updates[o, j, i]) in the order of j.
 * Inputs: x, indices, updates. Parameters: the same, then the fold. Its types are as scatter's. */
#include "scatter.h"

typedef struct job {
  qk_along along;
  size_t picks, count, items_per_task;
  const qk_tensor *x, *indices, *out;
  const qk_tensor *updates; /* NULL in a gather. */
  uint32_t fold;
  bool failed;
} job;

/* Moves the elements that the indices from `first` to `end` name. `size` and `index_dtype` are constants where hot. */
static inline __attribute__((always_inline)) bool move_elements(const job *given, size_t first, size_t end, size_t size,
                                                                uint32_t index_dtype) {
  const job j = *given; /* A copy, which the stores cannot alias. */
  const qk_tensor indices = {.data = j.indices->data, .dtype = index_dtype};
  const size_t inner = j.along.inner, plane = j.picks * inner;
  const char *from = j.updates ? j.updates->data : j.x->data;
  char *to = j.out->data;
  for (size_t at = first, i = first % inner, index; at < end;) {
    const size_t start = at / plane * j.along.length * inner, stop = qk_min((at / plane + 1) * plane, end);
    for (; at < stop; at++, i = i + 1 == inner ? 0 : i + 1) {
      if (!qk_get_index(&indices, at, j.along.length, &index)) return false;
      const size_t named = start + index * inner + i;
      if (!j.updates) qk_copy(to + at * size, from + named * size, size);
      else if (j.fold == QK_FOLD_REPLACE) qk_copy(to + named * size, from + at * size, size);
      else qk_fold_into(j.fold, j.x->dtype, to + named * size, from + at * size, 1);
    }
  }
  return true;
}

/* A gather's items are elements. A scatter's are whole planes, within which the order matters. */
static void run_items(void *context, size_t task, void *scratch) {
  (void)scratch;
  job *j = context;
  const size_t size = qk_element_size(j->x->dtype), item = j->updates ? j->picks * j->along.inner : 1;
  const size_t first = task * j->items_per_task * item, end = qk_min((task + 1) * j->items_per_task, j->count) * item;
#define MOVE(size)                                                                \
  (j->indices->dtype == QK_INT64   ? move_elements(j, first, end, size, QK_INT64) \
   : j->indices->dtype == QK_INT32 ? move_elements(j, first, end, size, QK_INT32) \
                                   : move_elements(j, first, end, size, j->indices->dtype))
  if (!(size == 2 ? MOVE(2) : size == 4 ? MOVE(4) : move_elements(j, first, end, size, j->indices->dtype)))
    __atomic_store_n(&j->failed, true, __ATOMIC_RELAXED);
#undef MOVE
}

static job read_job(qk_reader *reader, const qk_call *call) {
  job j = {qk_read_along(reader, call->inputs), .x = call->inputs, .indices = &call->inputs[1], .out = call->outputs};
  j.picks = qk_read_size(reader);
  qk_expect(reader, qk_is_integer(j.indices->dtype) && j.out->dtype == j.x->dtype &&
                        j.indices->count == qk_count_with_length(reader, &j.along, j.picks));
  return j;
}

static qk_status run(const qk_call *call, job *j, size_t count) {
  if (!j->indices->count) return QK_OK;
  j->count = count, j->items_per_task = qk_items_per_task(call, count, 4 * (j->indices->count / count));
  call->parallel(call, qk_ceil_div(count, j->items_per_task), run_items, j);
  return j->failed ? QK_BAD_INDEX : QK_OK;
}

qk_status qk_gather_elements(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 2, 1);
  if (!reader.ok) return QK_INVALID;
  job j = read_job(&reader, call);
  return reader.ok && j.out->count == j.indices->count ? run(call, &j, j.out->count) : QK_INVALID;
}

qk_status qk_scatter_elements(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return QK_INVALID;
  job j = read_job(&reader, call);
  j.updates = &call->inputs[2], j.fold = qk_read_scatter_fold(&reader, j.x->dtype);
  if (!reader.ok || !qk_holds(j.updates, j.x->dtype, j.indices->count) || j.out->count != j.x->count) return QK_INVALID;
  if (j.x->count) qk_copy(j.out->data, j.x->data, j.x->count * qk_element_size(j.x->dtype));
  return run(call, &j, j.along.outer);
}
