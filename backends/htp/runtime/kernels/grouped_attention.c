/* grouped_attention: epilogue(softmax(scale * queries . keys + mask) . values), over [batch, steps, heads, channels].
 *
 * Keys and values are read where they lie, once for all the heads that share them, and only as far as a query sees.
 * With a past, the new ones stand in for its rows from the first position on, so no cache is ever copied.
 *
 * Inputs: queries, keys, values; optional past keys, past values, mask and int32 positions; the epilogue's.
 * Parameters: the epilogue; features; groups; new keys; all keys; the window, or 0; strides for the first six inputs.
 * Floats: the scale. */
#include "epilogue.h"

enum { QUERIES, KEYS, VALUES, PAST_KEYS, PAST_VALUES, MASK, POSITIONS, MOST_ROWS = 72 };
_Static_assert(MOST_ROWS *QK_MAX_HEAD <= QK_BLOCK_ROWS * QK_SPARE_COLUMNS, "a band's results fit the spare memory");

typedef struct job {
  qk_epilogue epilogue;
  const qk_tensor *out;
  qk_strided operands[POSITIONS];
  const int32_t *positions;
  bool has_past;
  float scale;
  size_t steps, groups, group_heads, features, channels, new_keys, length, window;
  size_t band_steps, band_heads, step_bands, head_bands, count, bands_per_task;
} job;

/* Some steps of some heads of one group. Its rows go through the heads first. It sees keys from `first` to `end`. */
typedef struct band {
  size_t batch, group, step, steps, head, heads, rows, first, end, pitch;
} band;

static qk_view view_at(const qk_strided *x, size_t batch, size_t head, size_t row, size_t column) {
  const ptrdiff_t *by = x->strides;
  const ptrdiff_t at =
      (ptrdiff_t)batch * by[0] + (ptrdiff_t)head * by[1] + (ptrdiff_t)row * by[2] + (ptrdiff_t)column * by[3];
  return (qk_view){x->data, x->dtype, x->offset + at, by[2], by[3]};
}

static size_t end_seen(const job *j, size_t batch, size_t step) {
  return j->positions ? (size_t)j->positions[batch * j->steps + step] + 1 : j->length;
}

static size_t first_seen(const job *j, size_t end) { return j->window && end > j->window ? end - j->window : 0; }

/* Finds the keys or values from `key` on, and returns how many of them to take: they lie in one tensor. */
static size_t next_rows(const job *j, const band *b, size_t operand, size_t key, qk_view *rows) {
  const size_t start = j->has_past ? (size_t)j->positions[b->batch * j->steps] : 0, stop = start + j->new_keys;
  const bool is_new = start <= key && key < stop;
  *rows = is_new ? view_at(&j->operands[operand], b->batch, b->group, key - start, 0)
                 : view_at(&j->operands[operand - KEYS + PAST_KEYS], b->batch, b->group, key, 0);
  const size_t end = qk_min(b->end, is_new ? stop : key < start ? start : j->length);
  /* As panels, they should stay in the first-level cache. */
  return qk_min(end - key, qk_max(j->features, j->channels) <= 64 ? 64 : 32);
}

/* A token reads each row of a cache just once, from main memory. */
static void prefetch_following(const qk_view *rows, size_t count, size_t first, size_t end) {
  const ptrdiff_t element = (ptrdiff_t)qk_element_size(rows->dtype), pitch = rows->row_stride * element;
  for (size_t row = count + first; row < count + end; row++) {
    const uintptr_t at = (uintptr_t)rows->data + (uintptr_t)(rows->offset * element) + row * (uintptr_t)pitch;
    __builtin_prefetch((void *)at), __builtin_prefetch((void *)(at + 64));
  }
}

static void score(const job *j, const band *b, qk_scratch *scratch) {
  const qk_isa *isa = j->epilogue.isa;
  for (size_t step = 0; step < b->steps; step++) {
    qk_view heads = view_at(&j->operands[QUERIES], b->batch, b->head, b->step + step, 0);
    heads.row_stride = j->operands[QUERIES].strides[1];
    isa->widen(scratch->a + step * b->heads * QK_BLOCK_PITCH, QK_BLOCK_PITCH, &heads, b->heads, j->features);
  }
  const float scale = j->scale;
  for (size_t row = 0; row < b->rows; row++)
    for (size_t i = 0; i < j->features; i++) scratch->a[row * QK_BLOCK_PITCH + i] *= scale;

  qk_block block = {.rows = b->rows,
                    .k = j->features,
                    .a = scratch->a,
                    .b = scratch->b,
                    .b_dtype = QK_FLOAT32,
                    .panel_stride = j->features * QK_PANEL_WIDTH,
                    .upcoming = scratch->b,
                    .start = scratch->bias,
                    .sums_pitch = b->pitch};
  for (size_t key = b->first, count; key < b->end; key += count) {
    qk_view rows;
    count = next_rows(j, b, KEYS, key, &rows);
    for (size_t i = 0; i < count; i += QK_PANEL_WIDTH) {
      const qk_view transposed = {rows.data, rows.dtype, rows.offset + (ptrdiff_t)i * rows.row_stride,
                                  rows.column_stride, rows.row_stride};
      prefetch_following(&rows, count, i, i + QK_PANEL_WIDTH);
      isa->widen(scratch->b + i * j->features, QK_PANEL_WIDTH, &transposed, j->features,
                 qk_min(count - i, QK_PANEL_WIDTH));
    }
    block.panels = qk_ceil_div(count, QK_PANEL_WIDTH);
    block.sums = scratch->tile + (key - b->first);
    isa->gemm(&block, scratch);
  }
}

static void weigh(const job *j, const band *b, qk_scratch *scratch) {
  for (size_t row = 0; row < b->rows; row++) {
    const size_t step = b->step + row / b->heads, end = end_seen(j, b->batch, step), first = first_seen(j, end);
    float *all = scratch->tile + row * b->pitch, *seen = all + (first - b->first);
    for (size_t key = first; j->operands[MASK].dtype != QK_ABSENT && key < end; key += QK_BLOCK_K) {
      const size_t count = qk_min(end - key, QK_BLOCK_K);
      const qk_view mask = view_at(&j->operands[MASK], b->batch, b->head + row % b->heads, step, key);
      j->epilogue.isa->widen(scratch->b, 0, &mask, 1, count);
      for (size_t i = 0; i < count; i++) seen[key - first + i] += scratch->b[i];
    }
    if (end) j->epilogue.isa->normalize(QK_NORM_SOFTMAX, 1, seen, end - first);
    qk_fill(all, 0, (first - b->first) * sizeof(float));
    qk_fill(all + (end - b->first), 0, (b->end - end) * sizeof(float));
  }
}

static void mix(const job *j, const band *b, qk_scratch *scratch) {
  const qk_isa *isa = j->epilogue.isa;
  const size_t pitch = qk_round_up(j->channels, QK_PANEL_WIDTH);
  qk_fill(scratch->spare, 0, b->rows * pitch * sizeof(float));
  qk_block block = {.rows = b->rows,
                    .panels = pitch / QK_PANEL_WIDTH,
                    .a = scratch->a,
                    .b = scratch->b,
                    .b_dtype = QK_FLOAT32,
                    .upcoming = scratch->b,
                    .start = scratch->spare,
                    .start_pitch = pitch,
                    .sums = scratch->spare,
                    .sums_pitch = pitch};
  for (size_t key = b->first; key < b->end; key += block.k) {
    qk_view rows;
    block.k = next_rows(j, b, VALUES, key, &rows);
    block.panel_stride = block.k * QK_PANEL_WIDTH;
    for (size_t panel = 0; panel < block.panels; panel++) {
      const size_t column = panel * QK_PANEL_WIDTH;
      qk_view columns = rows;
      columns.offset += (ptrdiff_t)column * rows.column_stride;
      prefetch_following(&rows, block.k, panel * block.k / block.panels, (panel + 1) * block.k / block.panels);
      isa->widen(scratch->b + panel * block.panel_stride, QK_PANEL_WIDTH, &columns, block.k,
                 qk_min(j->channels - column, QK_PANEL_WIDTH));
    }
    const qk_view weights = {scratch->tile, QK_FLOAT32, (ptrdiff_t)(key - b->first), (ptrdiff_t)b->pitch, 1};
    isa->widen(scratch->a, QK_BLOCK_PITCH, &weights, b->rows, block.k);
    isa->gemm(&block, scratch);
  }
  for (size_t step = 0; step < b->steps; step++) {
    const qk_region region = {b->batch * j->steps + b->step + step, b->head, 0, b->heads, j->channels};
    qk_run_epilogue(&j->epilogue, &region, scratch->spare + step * b->heads * pitch, pitch,
                    qk_dense_view(j->out, &j->epilogue.space, &region), scratch);
  }
}

static size_t pitch_for(size_t keys) { return qk_round_up(keys, QK_PANEL_WIDTH) + QK_MAX_LANES; }

static band band_at(const job *j, size_t index) {
  const size_t step_band = index % j->step_bands, head_band = index / j->step_bands % j->head_bands;
  const size_t group = index / j->step_bands / j->head_bands;
  band b = {group / j->groups, group % j->groups, step_band * j->band_steps, .first = j->length};
  b.steps = qk_min(j->steps - b.step, j->band_steps);
  b.head = b.group * j->group_heads + head_band * j->band_heads;
  b.heads = qk_min(j->group_heads - head_band * j->band_heads, j->band_heads);
  b.rows = b.steps * b.heads;
  for (size_t step = b.step; step < b.step + b.steps; step++) {
    const size_t end = end_seen(j, b.batch, step);
    b.first = qk_min(b.first, first_seen(j, end)), b.end = qk_max(b.end, end);
  }
  b.pitch = pitch_for(b.end - b.first);
  return b;
}

static void run_bands(void *context, size_t task, void *memory) {
  const job *j = context;
  qk_scratch *scratch = memory;
  for (size_t i = task * j->bands_per_task; i < qk_min((task + 1) * j->bands_per_task, j->count); i++) {
    const band b = band_at(j, i);
    qk_fill(scratch->bias, 0, 64 * sizeof(float));
    score(j, &b, scratch), weigh(j, &b, scratch), mix(j, &b, scratch);
  }
}

static void read_operand(qk_reader *reader, const qk_call *call, size_t operand, size_t heads, size_t rows,
                         size_t columns, job *j) {
  const qk_tensor *tensor = &call->inputs[operand];
  const int64_t words[] = {4, (int64_t)j->epilogue.space.shape[0], (int64_t)heads, (int64_t)rows, (int64_t)columns};
  qk_reader shape = {words, QK_COUNT_OF(words), true};
  qk_space space;
  qk_read_space(&shape, &space);
  const bool is_absent = operand >= PAST_KEYS && tensor->dtype == QK_ABSENT;
  qk_read_strided(reader, &space, is_absent ? NULL : tensor, &j->operands[operand]);
  qk_expect(reader, shape.ok && (is_absent || qk_is_real(tensor->dtype)));
}

qk_status qk_grouped_attention(const qk_call *call) {
  qk_reader reader = qk_parameters(call, POSITIONS + 1, 1);
  if (!reader.ok || call->float_count != 1) return QK_INVALID;
  job j;
  qk_read_epilogue(&reader, call, j.out = call->outputs, &j.epilogue);
  if (!reader.ok || j.epilogue.space.rank != 4) return QK_INVALID;
  const size_t batches = j.epilogue.space.shape[0], heads = j.epilogue.space.rows;
  j.steps = j.epilogue.space.shape[1], j.channels = j.epilogue.space.columns, j.scale = call->floats[0];
  j.features = (size_t)qk_read_between(&reader, 1, QK_MAX_HEAD);
  j.groups = (size_t)qk_read_between(&reader, 1, QK_SIZE_LIMIT);
  j.new_keys = qk_read_size(&reader);
  j.length = (size_t)qk_read_between(&reader, 0, QK_MAX_ROW);
  j.window = qk_read_size(&reader);
  read_operand(&reader, call, QUERIES, heads, j.steps, j.features, &j);
  read_operand(&reader, call, KEYS, j.groups, j.new_keys, j.features, &j);
  read_operand(&reader, call, VALUES, j.groups, j.new_keys, j.channels, &j);
  read_operand(&reader, call, PAST_KEYS, j.groups, j.length, j.features, &j);
  read_operand(&reader, call, PAST_VALUES, j.groups, j.length, j.channels, &j);
  read_operand(&reader, call, MASK, heads, j.steps, j.length, &j);
  const qk_tensor *positions = &call->inputs[POSITIONS];
  const bool has_positions = positions->dtype != QK_ABSENT;
  j.has_past = call->inputs[PAST_KEYS].dtype != QK_ABSENT;
  if (!reader.ok || heads % j.groups || j.channels > QK_MAX_HEAD ||
      j.has_past != (call->inputs[PAST_VALUES].dtype != QK_ABSENT) ||
      (has_positions && !qk_holds(positions, QK_INT32, j.epilogue.space.batches)) ||
      (j.has_past ? !has_positions : j.new_keys != j.length))
    return QK_INVALID;
  if (!j.out->count) return QK_OK;

  j.positions = has_positions ? positions->data : NULL;
  size_t farthest = has_positions ? 0 : j.length;
  for (size_t i = 0; has_positions && i < positions->count; i++) {
    const size_t position = (size_t)j.positions[i], written = j.has_past && i % j.steps == 0 ? j.new_keys : 0;
    if (position >= j.length || written > j.length - position) return QK_BAD_INDEX;
    farthest = qk_max(farthest, position + 1);
  }

  const size_t rows = qk_min(MOST_ROWS, QK_TILE / pitch_for(farthest)), all_groups = batches * j.groups;
  j.group_heads = heads / j.groups;
  /* Splitting a group reads its keys again, so that is only for threads that would have nothing to do. */
  const size_t splits = j.steps == 1 ? qk_max(call->threads / all_groups, 1) : 1;
  j.band_heads = qk_min(qk_ceil_div(j.group_heads, splits), rows);
  j.band_steps = qk_min(rows / j.band_heads, j.steps);
  j.head_bands = qk_ceil_div(j.group_heads, j.band_heads), j.step_bands = qk_ceil_div(j.steps, j.band_steps);
  j.count = all_groups * j.head_bands * j.step_bands;
  const size_t cost = (j.band_heads * j.band_steps + 8) * farthest / 16 * (j.features + j.channels);
  j.bands_per_task = qk_items_per_task(call, j.count, cost);
  call->parallel(call, qk_ceil_div(j.count, j.bands_per_task), run_bands, &j);
  return QK_OK;
}
