/* normalize: epilogue(softmax or norm of each row). Inputs: x, the epilogue's. Parameters: the epilogue, over (batches,
 * rows, length); the norm. Floats: beta or epsilon. */
#include "epilogue.h"

typedef struct job {
  qk_epilogue epilogue;
  uint32_t norm;
  float constant;
  const qk_tensor *x, *out;
  size_t pitch, tile_rows, row_tiles, tile_count, tiles_per_task;
} job;

static void run_tiles(void *context, size_t task, void *memory) {
  const job *j = context;
  qk_scratch *scratch = memory;
  const qk_space *space = &j->epilogue.space;
  for (size_t i = task * j->tiles_per_task; i < qk_min((task + 1) * j->tiles_per_task, j->tile_count); i++) {
    qk_region region = {.batch = i / j->row_tiles, .row = i % j->row_tiles * j->tile_rows, .columns = space->columns};
    region.rows = qk_min(j->tile_rows, space->rows - region.row);
    qk_view x = qk_dense_view(j->x, space, &region);
    j->epilogue.isa->widen(scratch->tile, j->pitch, &x, region.rows, region.columns);
    for (size_t row = 0; row < region.rows; row++)
      j->epilogue.isa->normalize(j->norm, j->constant, scratch->tile + row * j->pitch, region.columns);
    qk_run_epilogue(&j->epilogue, &region, scratch->tile, j->pitch, qk_dense_view(j->out, space, &region), scratch);
  }
}

qk_status qk_normalize(const qk_call *call) {
  enum { TILE = 4096 };
  qk_reader reader = qk_parameters(call, 1, 1);
  if (!reader.ok || call->float_count != 1) return QK_INVALID;
  job j;
  j.x = call->inputs, j.out = call->outputs, j.constant = call->floats[0];
  qk_read_epilogue(&reader, call, j.out, &j.epilogue);
  j.norm = (uint32_t)qk_read_between(&reader, QK_NORM_SOFTMAX, QK_NORM_L2);
  const qk_space *space = &j.epilogue.space;
  if (!reader.ok || !qk_is_real(j.x->dtype) || j.x->count != space->count || space->columns > QK_MAX_ROW)
    return QK_INVALID;
  if (!space->count) return QK_OK;
  j.pitch = qk_round_up(space->columns, QK_MAX_LANES);
  j.tile_rows = qk_min(space->rows, qk_ceil_div(TILE, j.pitch));
  j.row_tiles = qk_ceil_div(space->rows, j.tile_rows);
  j.tile_count = space->batches * j.row_tiles;
  j.tiles_per_task = qk_items_per_task(call, j.tile_count, 2 * j.tile_rows * j.pitch);
  call->parallel(call, qk_ceil_div(j.tile_count, j.tiles_per_task), run_tiles, &j);
  return QK_OK;
}
