/* attention: a matmul, a normalize and a second matmul, a band of rows at a time, so that the scores stay in the cache
 * and are never stored whole. Inputs: queries; packed keys and an optional bias; packed values and an optional bias;
 * the epilogues'. Parameters: the first matmul's; the normalize's; the second matmul's stage. Floats: the normalize's.
 */
#include "matmul.h"

typedef struct job {
  qk_matmul_stage scores, mixing;
  qk_a_operand queries;
  qk_epilogue weighing;
  uint32_t norm;
  float constant;
  const qk_tensor *out;
  size_t pitch, band_rows, bands, count, bands_per_task;
} job;

/* Normalized scores in scratch memory, which are weighed as they are fetched. */
typedef struct band {
  const job *job;
  size_t first_row;
  qk_scratch *scratch;
} band;

static void fetch_weights(const void *source, const qk_region *region, float *to) {
  const band *b = source;
  const qk_region part = {0, region->batch * b->job->scores.gemm.rows + region->row, region->column, region->rows,
                          region->columns};
  qk_run_epilogue(&b->job->weighing, &part,
                  b->scratch->tile + (region->row - b->first_row) * b->job->pitch + region->column, b->job->pitch,
                  (qk_view){to, QK_FLOAT32, 0, QK_BLOCK_PITCH, 1}, b->scratch);
}

static void run_band(const job *j, qk_region region, qk_scratch *scratch) {
  const size_t length = j->scores.gemm.columns;

  qk_weights keys = qk_weights_of_batch(&j->scores, region.batch);
  for (region.column = 0; region.column < length; region.column += QK_BLOCK_COLUMNS) {
    region.columns = qk_min(length - region.column, QK_BLOCK_COLUMNS);
    qk_destination in_place = {
        &j->scores.epilogue, region, {scratch->tile, QK_FLOAT32, (ptrdiff_t)region.column, (ptrdiff_t)j->pitch, 1}};
    qk_gemm_region(&j->scores.gemm, &keys, &region, scratch->tile + region.column, j->pitch, &in_place, scratch);
  }

  for (size_t row = 0; length && row < region.rows; row++)
    j->weighing.isa->normalize(j->norm, j->constant, scratch->tile + row * j->pitch, length);

  qk_gemm mixing = j->mixing.gemm;
  mixing.fetch = fetch_weights;
  mixing.source = &(band){j, region.row, scratch};
  qk_weights values = qk_weights_of_batch(&j->mixing, region.batch);
  for (region.column = 0; region.column < mixing.columns; region.column += QK_SPARE_COLUMNS) {
    region.columns = qk_min(mixing.columns - region.column, QK_SPARE_COLUMNS);
    qk_destination to = {&j->mixing.epilogue, region, qk_dense_view(j->out, &j->mixing.epilogue.space, &region)};
    qk_gemm_region(&mixing, &values, &region, scratch->spare, qk_round_up(region.columns, QK_PANEL_WIDTH), &to,
                   scratch);
  }
}

static void run_bands(void *context, size_t task, void *scratch) {
  const job *j = context;
  const size_t rows = j->scores.gemm.rows;
  for (size_t i = task * j->bands_per_task; i < qk_min((task + 1) * j->bands_per_task, j->count); i++) {
    const size_t first = i % j->bands * j->band_rows;
    run_band(j, (qk_region){i / j->bands, first, 0, qk_min(rows - first, j->band_rows), 0}, scratch);
  }
}

qk_status qk_attention(const qk_call *call) {
  enum { CACHED_SCORES = 24 * 1024, LEAST_ROWS = 24, MOST_ROWS = 48, TALL_ROWS = 128 };
  qk_reader reader = qk_parameters(call, 5, 1);
  if (!reader.ok || call->float_count != 1) return QK_INVALID;
  job j;
  j.out = call->outputs, j.constant = call->floats[0];
  qk_read_matmul_stage(&reader, call, &call->inputs[1], &call->inputs[2], NULL, &j.scores);
  qk_read_a_operand(&reader, &call->inputs[0], &j.scores, &j.queries);
  qk_read_epilogue(&reader, call, NULL, &j.weighing);
  j.norm = (uint32_t)qk_read_between(&reader, QK_NORM_SOFTMAX, QK_NORM_L2);
  qk_read_matmul_stage(&reader, call, &call->inputs[3], &call->inputs[4], j.out, &j.mixing);
  const qk_gemm *first = &j.scores.gemm, *second = &j.mixing.gemm;
  size_t all_rows = qk_times(&reader, first->batches, first->rows);
  if (!reader.ok || second->batches != first->batches || second->rows != first->rows || second->k != first->columns ||
      first->columns > QK_MAX_ROW || j.weighing.space.batches != 1 || j.weighing.space.rows != all_rows ||
      j.weighing.space.columns != first->columns)
    return QK_INVALID;
  if (!j.out->count) return QK_OK;

  const qk_instruction *weight = &j.weighing.program.instructions[j.weighing.program.length - 1];
  const bool weights_are_halves = weight->rounds || weight->op == QK_OP_ROUND_TO_HALF;
  qk_choose_tiles(call, call->inputs[0].dtype, call->inputs[1].dtype, &j.scores.gemm);
  qk_choose_tiles(call, weights_are_halves ? QK_FLOAT16 : QK_FLOAT32, call->inputs[3].dtype, &j.mixing.gemm);

  /* Short rows adjoin, so that epilogues take several in place. Long ones are staggered across the cache's sets. */
  j.pitch = qk_round_up(qk_max(first->columns, 1), QK_PANEL_WIDTH) + (first->columns > QK_CHUNK / 2 ? QK_MAX_LANES : 0);
  size_t rows = first->isa->has_big_cores ? TALL_ROWS : qk_min(qk_max(CACHED_SCORES / j.pitch, LEAST_ROWS), MOST_ROWS);
  rows = qk_min(rows, QK_TILE / j.pitch);
  const size_t unit = first->tiles ? 2 * QK_TILE_SIDE : first->isa->tile_rows;
  j.band_rows = rows = rows > unit ? rows - rows % unit : rows;
  j.bands = qk_ceil_div(first->rows, rows);
  j.count = first->batches * j.bands;
  size_t scores = qk_max(qk_min(rows, first->rows), 8) * j.pitch;
  j.bands_per_task = qk_items_per_task(call, j.count, scores * (4 + qk_min(first->k + second->columns, 1024) / 16));
  call->parallel(call, qk_ceil_div(j.count, j.bands_per_task), run_bands, &j);
  return QK_OK;
}
