/* qadd and qmultiply: integer arithmetic with broadcasting. Inputs: a, b, the scales. Parameters: a space; for a and
 * then b, its strides and its constant (qadd's multiplier, or qmultiply's zero point); a requantization. */
#include "epilogue.h"
#include "requantization.h"

enum { TILE = 2048 };

typedef struct job {
  const qk_integer_isa *isa;
  const qk_tensor *inputs, *out;
  qk_space space;
  qk_strided operands[2];
  qk_combination combination;
  qk_requantization requantization;
  size_t tile_rows, tile_columns, row_tiles, column_tiles, tile_count, tiles_per_task;
} job;

static void run_tile(const job *j, const qk_region *region, qk_integer_scratch *scratch) {
  const size_t pitch = qk_round_up(region->columns, j->isa->lanes);
  int32_t *widened[] = {scratch->sums, scratch->high};
  for (size_t i = 0; i < 2; i++) {
    const qk_view view = qk_view_at(&j->operands[i], &j->space, region->batch, region->row, region->column);
    j->isa->widen(widened[i], pitch, &view, qk_end_of(&j->inputs[i]), region->rows, region->columns);
  }
  j->isa->combine(&j->combination, widened[0], widened[1], region->rows * pitch);
  const qk_view out = qk_dense_view(j->out, &j->space, region);
  j->isa->requantize(&j->requantization, widened[0], pitch, &out, region->rows, region->columns);
}

static void run_tiles(void *context, size_t task, void *scratch) {
  const job *j = context;
  for (size_t i = task * j->tiles_per_task; i < qk_min((task + 1) * j->tiles_per_task, j->tile_count); i++) {
    const size_t band = i / j->column_tiles;
    qk_region region = {band / j->row_tiles, band % j->row_tiles * j->tile_rows, i % j->column_tiles * j->tile_columns,
                        0, 0};
    region.rows = qk_min(j->tile_rows, j->space.rows - region.row);
    region.columns = qk_min(j->tile_columns, j->space.columns - region.column);
    run_tile(j, &region, &((qk_scratch *)scratch)->integers);
  }
}

static qk_status run(const qk_call *call, bool multiplies) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return QK_INVALID;
  job j = {qk_step_of(call)->integers, call->inputs, call->outputs, .combination = {.multiplies = multiplies}};
  qk_read_space(&reader, &j.space);
  int32_t *constants[] = {&j.combination.a_constant, &j.combination.b_constant};
  for (size_t i = 0; i < 2; i++) {
    qk_read_strided(&reader, &j.space, &j.inputs[i], &j.operands[i]);
    const ptrdiff_t column_stride = j.operands[i].strides[j.space.rank - 1];
    qk_expect(&reader, qk_is_small_integer(j.inputs[i].dtype) && (column_stride == 0 || column_stride == 1));
    *constants[i] = multiplies ? qk_read_element(&reader, j.inputs[i].dtype) : qk_read_int32(&reader);
    j.combination.wide |= qk_element_size(j.inputs[i].dtype) == 2;
  }
  j.requantization = qk_read_requantization(&reader, &j.inputs[2], 1, 0, j.out->dtype);
  if (!multiplies) j.requantization.multipliers = NULL;
  if (!reader.ok || j.out->count != j.space.count) return QK_INVALID;
  if (!j.space.count) return QK_OK;

  j.tile_columns = qk_min(qk_round_up(j.space.columns, j.isa->lanes), TILE);
  j.tile_rows = qk_min(j.space.rows, TILE / j.tile_columns);
  j.row_tiles = qk_ceil_div(j.space.rows, j.tile_rows);
  j.column_tiles = qk_ceil_div(j.space.columns, j.tile_columns);
  j.tile_count = j.space.batches * j.row_tiles * j.column_tiles;
  j.tiles_per_task = qk_items_per_task(call, j.tile_count, j.tile_rows * j.tile_columns / 2);
  call->parallel(call, qk_ceil_div(j.tile_count, j.tiles_per_task), run_tiles, &j);
  return QK_OK;
}

qk_status qk_qadd(const qk_call *call) { return run(call, false); }
qk_status qk_qmultiply(const qk_call *call) { return run(call, true); }
