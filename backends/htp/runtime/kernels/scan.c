/* scan: running sums along an axis, in float32 for floats. Input: x. Parameters: the axis; exclusive; reverse. */
#include "axis.h"

enum { LINES = QK_BLOCK_COLUMNS }; /* Neighbouring lines are summed together, so that memory is read in order. */

typedef struct job {
  const qk_isa *isa;
  qk_along along;
  bool exclusive, reverse;
  const qk_tensor *x, *out;
  size_t groups, count, items_per_task;
} job;

static void sum_floats(const job *j, ptrdiff_t at, ptrdiff_t step, size_t lines, float *terms) {
  double sums[LINES]; /* A float32 sum would stop growing once it dwarfs its terms. */
  qk_fill(sums, 0, lines * sizeof *sums);
  for (size_t done = 0; done < j->along.length; done++, at += step) {
    float *out = (float *)j->out->data + at;
    if (lines == 1) *terms = qk_get_float(j->x->data, j->x->dtype, at);
    else j->isa->widen(terms, 0, &(qk_view){j->x->data, j->x->dtype, at, 0, 1}, 1, lines);
    if (j->exclusive)
      for (size_t i = 0; i < lines; i++) out[i] = (float)sums[i], sums[i] += terms[i];
    else
      for (size_t i = 0; i < lines; i++) out[i] = (float)(sums[i] += terms[i]);
  }
}

static void sum_integers(const job *j, ptrdiff_t at, ptrdiff_t step) {
  const uint32_t dtype = j->x->dtype;
  int64_t sum = 0;
  for (size_t done = 0; done < j->along.length; done++, at += step) {
    int64_t next = qk_fold_integers(QK_FOLD_SUM, dtype, sum, qk_get_integer(j->x->data, dtype, at));
    qk_set_integer(j->out->data, dtype, at, j->exclusive ? sum : next);
    sum = next;
  }
}

static void run_items(void *context, size_t task, void *memory) {
  const job *j = context;
  qk_scratch *scratch = memory;
  const size_t inner = j->along.inner;
  const ptrdiff_t step = j->reverse ? -(ptrdiff_t)inner : (ptrdiff_t)inner;
  for (size_t item = task * j->items_per_task; item < qk_min((task + 1) * j->items_per_task, j->count); item++) {
    const size_t line = item % j->groups * LINES, lines = qk_min(LINES, inner - line);
    ptrdiff_t at = qk_line_start(&j->along, item / j->groups * inner + line);
    if (j->reverse) at += (ptrdiff_t)((j->along.length - 1) * inner);
    if (qk_is_real(j->x->dtype)) sum_floats(j, at, step, lines, scratch->bias);
    else
      for (size_t i = 0; i < lines; i++) sum_integers(j, at + (ptrdiff_t)i, step);
  }
}

qk_status qk_scan(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  const qk_tensor *x = call->inputs, *out = call->outputs;
  job j = {qk_step_of(call)->isa, qk_read_along(&reader, x), .x = x, .out = out};
  j.exclusive = qk_read(&reader), j.reverse = qk_read(&reader);
  if (!reader.ok || out->count != x->count) return QK_INVALID;
  if (qk_is_real(x->dtype) ? out->dtype != QK_FLOAT32 : !qk_is_integer(x->dtype) || out->dtype != x->dtype)
    return QK_INVALID;
  if (!x->count) return QK_OK;
  j.groups = qk_ceil_div(j.along.inner, LINES);
  j.count = j.along.outer * j.groups;
  j.items_per_task = qk_items_per_task(call, j.count, j.along.length * (4 + qk_min(j.along.inner, LINES)));
  call->parallel(call, qk_ceil_div(j.count, j.items_per_task), run_items, &j);
  return QK_OK;
}
