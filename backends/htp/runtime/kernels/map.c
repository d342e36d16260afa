/* map: any elementwise computation, cast or strided copy. Inputs: the operands. Parameters: an epilogue. */
#include "epilogue.h"

typedef struct job {
  qk_epilogue epilogue;
  const qk_tensor *out;
  bool moves;    /* The program is one load, in the output's own type. */
  bool sideways; /* Rows and columns have changed places in the epilogue. */
  size_t tile_rows, tile_columns, row_tiles, column_tiles, tile_count, tiles_per_task;
} job;

static void run_tiles(void *context, size_t task, void *scratch) {
  const job *j = context;
  const qk_space *space = &j->epilogue.space;
  for (size_t i = task * j->tiles_per_task; i < qk_min((task + 1) * j->tiles_per_task, j->tile_count); i++) {
    size_t band = i / j->column_tiles;
    qk_region region = {band / j->row_tiles, band % j->row_tiles * j->tile_rows, i % j->column_tiles * j->tile_columns,
                        0, 0};
    region.rows = qk_min(j->tile_rows, space->rows - region.row);
    region.columns = qk_min(j->tile_columns, space->columns - region.column);
    qk_view out = qk_dense_view(j->out, space, &region);
    if (j->sideways) {
      out.offset = (ptrdiff_t)((region.batch * space->columns + region.column) * space->rows + region.row);
      out.row_stride = 1, out.column_stride = (ptrdiff_t)space->rows;
    }
    if (j->moves) {
      qk_view from = qk_view_at(&j->epilogue.operands[0], space, region.batch, region.row, region.column);
      j->epilogue.isa->move((char *)out.data + (size_t)out.offset * qk_element_size(out.dtype), space->columns, &from,
                            region.rows, region.columns);
    } else {
      qk_run_epilogue(&j->epilogue, &region, NULL, 0, out, scratch);
    }
  }
}

/* Whether some operand is read across its rows. Then square tiles keep its cache lines in use. */
static bool transposes(const qk_epilogue *epilogue) {
  for (size_t i = 0; i < epilogue->operand_count; i++) {
    ptrdiff_t stride = epilogue->operands[i].strides[epilogue->space.rank - 1];
    if (stride > 4 || stride < -4) return true;
  }
  return false;
}

/* A few columns, such as an image's three channels, would waste most of each vector. The rows then take their place. */
static void turn_sideways(qk_epilogue *epilogue) {
  qk_space *space = &epilogue->space;
  size_t row = space->rank - 2, column = space->rank - 1, rows = space->rows;
  space->shape[row] = space->rows = space->columns;
  space->shape[column] = space->columns = rows;
  for (qk_strided *operand = epilogue->operands; operand < epilogue->operands + epilogue->operand_count; operand++) {
    ptrdiff_t row_stride = operand->strides[row];
    operand->strides[row] = operand->strides[column];
    operand->strides[column] = row_stride;
  }
}

qk_status qk_map(const qk_call *call) {
  enum { TILE = 8192, TRANSPOSED_COLUMNS = QK_CHUNK / QK_MAX_LANES, FEW_COLUMNS = 4 };
  qk_reader reader = qk_parameters(call, 0, 1);
  job j;
  qk_read_epilogue(&reader, call, j.out = call->outputs, &j.epilogue);
  if (!reader.ok || j.epilogue.result_operands) return QK_INVALID;
  const qk_space *space = &j.epilogue.space;
  if (!space->count) return QK_OK;

  uint32_t first = j.epilogue.program.instructions[0].op;
  j.moves = j.epilogue.program.length == 1 && (first == QK_OP_LOAD || first == QK_OP_INT_LOAD) &&
            j.epilogue.operand_count == 1 && j.epilogue.operands[0].dtype == j.out->dtype;
  const bool allows_gaps = j.out->dtype == QK_FLOAT16 || qk_ends_in_saturation(&j.epilogue.program, j.out->dtype);
  j.sideways = !j.moves && allows_gaps && space->columns <= FEW_COLUMNS && space->rows >= QK_MAX_LANES;
  if (j.sideways) turn_sideways(&j.epilogue);
  j.tile_columns = qk_min(space->columns, j.sideways                ? TILE / FEW_COLUMNS
                                          : transposes(&j.epilogue) ? TRANSPOSED_COLUMNS
                                                                    : TILE);
  j.tile_rows = qk_min(space->rows, TILE / j.tile_columns);
  j.row_tiles = qk_ceil_div(space->rows, j.tile_rows);
  j.column_tiles = qk_ceil_div(space->columns, j.tile_columns);
  j.tile_count = space->batches * j.row_tiles * j.column_tiles;
  j.tiles_per_task =
      qk_items_per_task(call, j.tile_count, j.tile_rows * j.tile_columns * (j.epilogue.program.length + 1) / 4);
  call->parallel(call, qk_ceil_div(j.tile_count, j.tiles_per_task), run_tiles, &j);
  return QK_OK;
}
