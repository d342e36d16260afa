/* map: any elementwise computation, cast or strided copy. Inputs: the operands. Parameters: an epilogue. */
#include "tabulate.h"

typedef struct job {
  qk_epilogue epilogue;
  qk_strided out; /* Axes may have changed places, here and in the epilogue. */
  bool moves;     /* The program is one load, in the output's own type. */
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
    const qk_view out = qk_view_at(&j->out, space, region.batch, region.row, region.column);
    if (j->moves) {
      qk_view from = qk_view_at(&j->epilogue.operands[0], space, region.batch, region.row, region.column);
      j->epilogue.isa->move((char *)out.data + (size_t)out.offset * qk_element_size(out.dtype), (size_t)out.row_stride,
                            &from, region.rows, region.columns);
    } else {
      qk_run_epilogue(&j->epilogue, &region, NULL, 0, out, scratch);
    }
  }
}

/* An operand that is read across its rows, if there is one. Then square tiles keep its cache lines in use. */
static const qk_strided *transposed_operand(const qk_epilogue *epilogue) {
  for (const qk_strided *operand = epilogue->operands; operand < epilogue->operands + epilogue->operand_count;
       operand++) {
    const ptrdiff_t stride = operand->strides[epilogue->space.rank - 1];
    if (stride > 4 || stride < -4) return operand;
  }
  return NULL;
}

static void swap_strides(qk_strided *strided, size_t a, size_t b) {
  const ptrdiff_t stride = strided->strides[a];
  strided->strides[a] = strided->strides[b], strided->strides[b] = stride;
}

/* Makes the rows change places with another axis. */
static void swap_rows_with(job *j, size_t axis) {
  qk_space *space = &j->epilogue.space;
  const size_t row = space->rank - 2, rows = space->rows;
  space->shape[row] = space->shape[axis], space->shape[axis] = rows;
  space->rows = space->shape[row], space->columns = space->shape[row + 1];
  space->batches = space->count / space->rows / space->columns;
  swap_strides(&j->out, row, axis);
  for (size_t i = 0; i < j->epilogue.operand_count; i++) swap_strides(&j->epilogue.operands[i], row, axis);
}

static bool read_map(const qk_call *call, qk_epilogue *map) {
  qk_reader reader = qk_parameters(call, 0, 1);
  qk_read_epilogue(&reader, call, call->outputs, map);
  return reader.ok && !map->result_operands;
}

size_t qk_map_state_bytes(const qk_call *call) {
  qk_epilogue map;
  return read_map(call, &map) ? qk_table_bytes(&map) : 0;
}

qk_status qk_map(const qk_call *call) {
  enum { TILE = 8192, TRANSPOSED_COLUMNS = QK_CHUNK / QK_MAX_LANES, FEW_COLUMNS = 4 };
  job j;
  if (!read_map(call, &j.epilogue)) return QK_INVALID;
  const qk_space *space = &j.epilogue.space;
  if (!space->count) return QK_OK;
  j.out = (qk_strided){call->outputs->data, .dtype = call->outputs->dtype};
  for (size_t axis = space->rank, stride = 1; axis-- > 0; stride *= space->shape[axis])
    j.out.strides[axis] = (ptrdiff_t)stride;

  const qk_instruction *first = j.epilogue.program.instructions;
  j.moves = j.epilogue.program.length == 1 && (first->op == QK_OP_LOAD || first->op == QK_OP_INT_LOAD) &&
            !first->rounds && j.epilogue.operand_count == 1 && j.epilogue.operands[0].dtype == j.out.dtype;
  qk_tabulate(qk_step_of(call), &j.epilogue);

  /* A transposition goes by squares, whose rows must be the axis along which its source is adjacent. */
  const qk_strided *transposed = transposed_operand(&j.epilogue);
  for (size_t axis = 0; transposed && axis + 2 < space->rank; axis++)
    if (transposed->strides[axis] == 1 && space->shape[axis] >= QK_MAX_LANES) swap_rows_with(&j, axis);
  /* A few short rows would not fill a chunk, and a longer axis may. */
  for (size_t axis = space->rank - 2; !transposed && axis-- > 0;)
    if (space->rows * space->columns < QK_CHUNK && space->shape[axis] > space->rows) swap_rows_with(&j, axis);
  /* A few columns, such as an image's three channels, would waste most of each vector. The rows take their place. */
  const bool allows_gaps = j.out.dtype == QK_FLOAT16 || qk_ends_in_saturation(&j.epilogue.program, j.out.dtype);
  const bool sideways = !j.moves && allows_gaps && space->columns <= FEW_COLUMNS && space->rows >= QK_MAX_LANES;
  if (sideways) swap_rows_with(&j, space->rank - 1);
  j.tile_columns = qk_min(space->columns, sideways ? TILE / FEW_COLUMNS : transposed ? TRANSPOSED_COLUMNS : TILE);
  j.tile_rows = qk_min(space->rows, TILE / j.tile_columns);
  j.row_tiles = qk_ceil_div(space->rows, j.tile_rows);
  j.column_tiles = qk_ceil_div(space->columns, j.tile_columns);
  j.tile_count = space->batches * j.row_tiles * j.column_tiles;
  j.tiles_per_task =
      qk_items_per_task(call, j.tile_count, j.tile_rows * j.tile_columns * (j.epilogue.program.length + 1) / 4);
  call->parallel(call, qk_ceil_div(j.tile_count, j.tiles_per_task), run_tiles, &j);
  return QK_OK;
}
