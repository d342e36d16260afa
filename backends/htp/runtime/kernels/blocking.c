#include "blocking.h"

typedef struct grid {
  qk_gemm_sizes gemm;
  size_t row_unit;
  size_t row_units, row_blocks, column_units, column_blocks, count, regions_per_task;
  qk_region_task *run;
  const void *job;
} grid;

enum { COLUMN_UNIT = QK_INTEGER_PANEL };

static void run_regions(void *context, size_t task, void *scratch) {
  const grid *g = context;
  const size_t row_unit = g->row_unit;
  for (size_t i = task * g->regions_per_task; i < qk_min((task + 1) * g->regions_per_task, g->count); i++) {
    size_t column_block = i % g->column_blocks, row_block = i / g->column_blocks % g->row_blocks;
    qk_region region = {
        .batch = i / g->column_blocks / g->row_blocks,
        .row = qk_boundary(row_block, g->row_blocks, g->row_units) * row_unit,
        .column = qk_boundary(column_block, g->column_blocks, g->column_units) * COLUMN_UNIT,
    };
    region.rows = qk_min(qk_boundary(row_block + 1, g->row_blocks, g->row_units) * row_unit, g->gemm.rows) - region.row;
    region.columns =
        qk_min(qk_boundary(column_block + 1, g->column_blocks, g->column_units) * COLUMN_UNIT, g->gemm.columns) -
        region.column;
    g->run(g->job, &region, scratch);
  }
}

void qk_for_each_block(const qk_call *call, qk_gemm_sizes gemm, qk_blocking blocking, qk_region_task *run,
                       const void *job) {
  enum { WORTH_SPLITTING = 1 << 19 };
  /* Each region converts its operands anew, so spare ones pay only where some cores may be slower than others. A row or
   * two wait for memory, which serves every core alike. */
  const size_t regions_per_thread = gemm.rows <= 2 || qk_step_of(call)->isa->has_big_cores ? 1 : 3;
  if (!gemm.batches || !gemm.rows || !gemm.columns) return;
  const size_t row_unit = blocking.tile_rows;
  grid g = {
      gemm,       row_unit,  qk_ceil_div(gemm.rows, row_unit), .column_units = qk_ceil_div(gemm.columns, COLUMN_UNIT),
      .run = run, .job = job};
  g.row_blocks = qk_ceil_div(g.row_units, blocking.rows / row_unit);
  size_t rows = qk_ceil_div(g.row_units, g.row_blocks) * row_unit;
  g.column_blocks = qk_ceil_div(g.column_units, qk_min(blocking.columns, blocking.sums / rows) / COLUMN_UNIT);

  /* Split further, along the longer side, until every thread has several regions and all have equally many. */
  for (;;) {
    rows = qk_min(qk_ceil_div(g.row_units, g.row_blocks) * row_unit, gemm.rows);
    size_t columns = qk_min(qk_ceil_div(g.column_units, g.column_blocks) * COLUMN_UNIT, gemm.columns);
    /* With few rows, the time goes to reading the weights. */
    size_t work = qk_max(rows, 8) * columns * qk_min(gemm.k + 8, WORTH_SPLITTING / 32);
    g.count = gemm.batches * g.row_blocks * g.column_blocks;
    g.regions_per_task = qk_items_per_task(call, g.count, work / 16);
    size_t per_thread = g.count / call->threads;
    bool balanced = per_thread >= 12 || (per_thread >= regions_per_thread && g.count % call->threads == 0);
    if (call->threads == 1 || balanced || work < WORTH_SPLITTING) break;
    if (g.column_blocks < g.column_units && (columns > rows || g.row_blocks == g.row_units)) g.column_blocks++;
    else if (g.row_blocks < g.row_units && rows > 4 * row_unit) g.row_blocks++;
    else break;
  }
  if (g.regions_per_task < g.count && g.count < 64 * call->threads) g.regions_per_task = 1;
  call->parallel(call, qk_ceil_div(g.count, g.regions_per_task), run_regions, &g);
}
