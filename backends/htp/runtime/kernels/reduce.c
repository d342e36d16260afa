/* reduce: folds an axis away. Floats give float32; integers, their own type; argmax and argmin, any integer type.
 * Input: x. Parameters: the axis; the fold. */
#include "axis.h"

enum { COLUMNS = 64, ROWS = 64, LONG_ROW = 4 * COLUMNS };

typedef struct job {
  const qk_isa *isa;
  qk_along along;
  uint32_t fold;
  bool in_vectors;
  const qk_tensor *x, *out;
  void (*run)(const struct job *j, size_t item, qk_scratch *scratch);
  size_t count, items_per_task;
} job;

/* Sums of sums, a tile at a time, which keeps the rounding error of a long sum small. */
static void fold_view(const job *j, qk_view view, size_t rows, size_t columns, float *totals, qk_scratch *scratch) {
  for (size_t i = 0; i < COLUMNS; i++) totals[i] = qk_fold_identity(j->fold);
  for (size_t row = 0; row < rows; row += ROWS) {
    qk_view part = view;
    part.offset += (ptrdiff_t)row * view.row_stride;
    j->isa->widen(scratch->tile, COLUMNS, &part, qk_min(ROWS, rows - row), columns);
    j->isa->fold_columns(j->fold, totals, scratch->tile, COLUMNS, qk_min(ROWS, rows - row), columns);
  }
}

static void find_in_view(const job *j, qk_view view, size_t rows, size_t columns, float *best, int32_t *where,
                         qk_scratch *scratch) {
  for (size_t i = 0; i < COLUMNS; i++) best[i] = j->fold == QK_FOLD_ARGMAX ? -QK_INFINITY : QK_INFINITY, where[i] = 0;
  for (size_t row = 0; row < rows; row += ROWS) {
    qk_view part = view;
    part.offset += (ptrdiff_t)row * view.row_stride;
    j->isa->widen(scratch->tile, COLUMNS, &part, qk_min(ROWS, rows - row), columns);
    j->isa->find_in_columns(j->fold, best, where, scratch->tile, COLUMNS, row, qk_min(ROWS, rows - row), columns);
  }
}

/* Up to COLUMNS neighbouring results at once: along `inner` or, for short rows, along `outer`. */
static void fold_neighbours(const job *j, size_t item, qk_scratch *scratch) {
  const qk_along *along = &j->along;
  size_t width = along->inner > 1 ? along->inner : along->outer, groups = qk_ceil_div(width, COLUMNS);
  size_t column = item % groups * COLUMNS, columns = qk_min(COLUMNS, width - column),
         first = item / groups * width + column;
  qk_view view = {j->x->data, j->x->dtype, qk_line_start(along, first), (ptrdiff_t)along->inner,
                  along->inner > 1 ? 1 : (ptrdiff_t)along->length};
  if (j->fold < QK_FOLD_ARGMAX) {
    fold_view(j, view, along->length, columns, scratch->bias, scratch);
    qk_copy((float *)j->out->data + first, scratch->bias, columns * sizeof(float));
    return;
  }
  int32_t where[COLUMNS];
  find_in_view(j, view, along->length, columns, scratch->bias, where, scratch);
  for (size_t i = 0; i < columns; i++) qk_set_integer(j->out->data, j->out->dtype, (ptrdiff_t)(first + i), where[i]);
}

/* One long row, as sums of sums. */
static void fold_row(const job *j, size_t item, qk_scratch *scratch) {
  enum { PIECE = 2048 };
  qk_view view = {j->x->data, j->x->dtype, qk_line_start(&j->along, item), 0, 1};
  size_t pieces = 0;
  float *totals = scratch->bias;
  for (size_t left = j->along.length, count; left; left -= count, view.offset += PIECE) {
    j->isa->widen(scratch->tile, 0, &view, 1, count = qk_min(left, PIECE));
    totals[pieces++] = j->isa->fold_row(j->fold, scratch->tile, count);
    if (pieces == QK_BLOCK_COLUMNS) *totals = j->isa->fold_row(j->fold, totals, pieces), pieces = 1;
  }
  ((float *)j->out->data)[item] = pieces > 1 ? j->isa->fold_row(j->fold, totals, pieces) : *totals;
}

static void fold_integers(const job *j, size_t item, qk_scratch *scratch) {
  (void)scratch;
  const uint32_t dtype = j->x->dtype;
  int64_t total = qk_integer_from_float(qk_fold_identity(j->fold), dtype);
  ptrdiff_t at = qk_line_start(&j->along, item);
  for (size_t i = 0; i < j->along.length; i++, at += (ptrdiff_t)j->along.inner)
    total = qk_fold_integers(j->fold, dtype, total, qk_get_integer(j->x->data, dtype, at));
  qk_set_integer(j->out->data, dtype, (ptrdiff_t)item, dtype == QK_BOOL ? total != 0 : total);
}

/* A search for the extreme of one line. The first of equals wins, and NaN beats every number either way. */
typedef struct search {
  ptrdiff_t start;
  size_t best;
  int64_t best_rank;
} search;

static void consider(const job *j, search *s, size_t position) {
  int64_t rank = qk_get_rank(j->x->data, j->x->dtype, s->start + (ptrdiff_t)(position * j->along.inner));
  if (j->fold == QK_FOLD_ARGMIN && !(qk_is_real(j->x->dtype) && rank == INT64_MAX)) rank = ~rank;
  if (rank > s->best_rank || (rank == s->best_rank && position < s->best)) s->best = position, s->best_rank = rank;
}

/* In a long row of floats, only the winners of a table of COLUMNS columns, and the remainder, are considered. */
static void find_in_line(const job *j, size_t item, qk_scratch *scratch) {
  search s = {qk_line_start(&j->along, item), 0, INT64_MIN};
  const size_t rows = j->in_vectors ? j->along.length / COLUMNS : 0;
  if (rows) {
    int32_t where[COLUMNS];
    find_in_view(j, (qk_view){j->x->data, j->x->dtype, s.start, COLUMNS, 1}, rows, COLUMNS, scratch->bias, where,
                 scratch);
    for (size_t i = 0; i < COLUMNS; i++) consider(j, &s, (size_t)where[i] * COLUMNS + i);
  }
  for (size_t i = rows * COLUMNS; i < j->along.length; i++) consider(j, &s, i);
  qk_set_integer(j->out->data, j->out->dtype, (ptrdiff_t)item, (int64_t)s.best);
}

static void run_items(void *context, size_t task, void *scratch) {
  const job *j = context;
  for (size_t i = task * j->items_per_task; i < qk_min((task + 1) * j->items_per_task, j->count); i++)
    j->run(j, i, scratch);
}

qk_status qk_reduce(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 1);
  job j = {.isa = qk_step_of(call)->isa,
           .along = qk_read_along(&reader, call->inputs),
           .x = call->inputs,
           .out = call->outputs};
  j.fold = (uint32_t)qk_read_between(&reader, QK_FOLD_SUM, QK_FOLD_ARGMIN);
  j.count = qk_count_with_length(&reader, &j.along, 1);
  if (!reader.ok || j.out->count != j.count || j.x->dtype == QK_FLOAT64) return QK_INVALID;
  bool finds = j.fold >= QK_FOLD_ARGMAX, real = qk_is_real(j.x->dtype);
  if (finds ? !qk_is_integer(j.out->dtype) : j.out->dtype != (real ? QK_FLOAT32 : j.x->dtype)) return QK_INVALID;

  j.in_vectors = real && (!finds || j.along.length <= INT32_MAX);
  if (j.in_vectors && (j.along.inner > 1 || j.along.length < (finds ? LONG_ROW : COLUMNS))) j.run = fold_neighbours;
  else j.run = finds ? find_in_line : real ? fold_row : fold_integers;
  if (j.run == fold_neighbours && j.count)
    j.count =
        j.along.inner > 1 ? j.along.outer * qk_ceil_div(j.along.inner, COLUMNS) : qk_ceil_div(j.along.outer, COLUMNS);
  j.items_per_task = qk_items_per_task(call, j.count, j.along.length * (j.run == fold_neighbours ? 16 : 1) + 50);
  call->parallel(call, qk_ceil_div(j.count, j.items_per_task), run_items, &j);
  return QK_OK;
}
