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
  size_t pitch, bands, count, bands_per_task;
} job;

typedef struct band {
  const qk_isa *isa;
  qk_view scores;
} band;

static void fetch_scores(const void *source, const qk_region *region, float *to) {
  const band *b = source;
  qk_view view = b->scores;
  view.offset = (ptrdiff_t)region->column;
  b->isa->widen(to, QK_BLOCK_PITCH, &view, region->rows, region->columns);
}

static void run_band(const job *j, qk_region region, qk_scratch *scratch) {
  const size_t length = j->scores.gemm.columns;
  const band b = {j->weighing.isa, {scratch->tile, QK_FLOAT32, 0, (ptrdiff_t)j->pitch, 1}};

  qk_weights keys = qk_weights_of_batch(&j->scores, region.batch);
  for (region.column = 0; region.column < length; region.column += QK_BLOCK_COLUMNS) {
    region.columns = qk_min(length - region.column, QK_BLOCK_COLUMNS);
    qk_destination in_place = {&j->scores.epilogue, region, b.scores};
    in_place.out.offset = (ptrdiff_t)region.column;
    qk_gemm_region(&j->scores.gemm, &keys, &region, scratch->tile + region.column, j->pitch, &in_place, scratch);
  }

  for (size_t row = 0; length && row < region.rows; row++)
    b.isa->normalize(j->norm, j->constant, scratch->tile + row * j->pitch, length);
  qk_region rows = {0, region.batch * j->scores.gemm.rows + region.row, 0, region.rows, length};
  qk_run_epilogue(&j->weighing, &rows, scratch->tile, j->pitch, b.scores, scratch);

  qk_gemm mixing = j->mixing.gemm;
  mixing.fetch = fetch_scores;
  mixing.source = &b;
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
    size_t first = qk_boundary(i % j->bands, j->bands, rows), end = qk_boundary(i % j->bands + 1, j->bands, rows);
    run_band(j, (qk_region){i / j->bands, first, 0, end - first, 0}, scratch);
  }
}

qk_status qk_attention(const qk_call *call) {
  enum { CACHED_SCORES = 24 * 1024, LEAST_ROWS = 24, MOST_ROWS = 48 };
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

  j.pitch = qk_round_up(first->columns, QK_PANEL_WIDTH) + QK_MAX_LANES;
  size_t rows = qk_min(qk_min(qk_max(CACHED_SCORES / j.pitch, LEAST_ROWS), MOST_ROWS), QK_TILE / j.pitch);
  j.bands = qk_ceil_div(first->rows, rows);
  j.count = first->batches * j.bands;
  size_t scores = qk_max(qk_min(rows, first->rows), 8) * j.pitch;
  j.bands_per_task = qk_items_per_task(call, j.count, scores * (4 + qk_min(first->k + second->columns, 1024) / 16));
  call->parallel(call, qk_ceil_div(j.count, j.bands_per_task), run_bands, &j);
  return QK_OK;
}
