#include "gemm.h"

void qk_widen_bias(const qk_isa *isa, qk_view bias, size_t column, size_t columns, qk_scratch *scratch) {
  qk_fill(scratch->bias, 0, qk_round_up(columns, QK_PANEL_WIDTH) * sizeof(float));
  bias.offset += (ptrdiff_t)column;
  if (bias.dtype != QK_ABSENT) isa->widen(scratch->bias, 0, &bias, 1, columns);
}

void qk_gemm_region(const qk_gemm *gemm, const qk_weights *weights, const qk_region *region, float *sums, size_t pitch,
                    const qk_destination *to, qk_scratch *scratch) {
  const size_t element = qk_element_size(weights->dtype), panels = qk_ceil_div(region->columns, QK_PANEL_WIDTH);
  const char *first = (const char *)weights->panels + region->column * gemm->k * element;
  qk_register_epilogue registers;
  bool in_registers =
      to && gemm->columns % QK_PANEL_WIDTH == 0 && qk_fits_in_registers(to->epilogue, &to->placed, to->out, &registers);
  qk_widen_bias(gemm->isa, weights->bias, region->column, region->columns, scratch);
  qk_block block = {
      .rows = region->rows,
      .panels = panels,
      .a = scratch->a,
      .b_dtype = weights->dtype,
      .panel_stride = gemm->k * QK_PANEL_WIDTH,
      .start = scratch->bias,
      .sums = sums,
      .sums_pitch = pitch,
  };
  size_t blocks = qk_max(qk_ceil_div(gemm->k, QK_BLOCK_K), 1);
  size_t k = qk_round_up(qk_ceil_div(gemm->k, blocks), QK_MAX_LANES), done = 0;
  do { /* Even with a K of 0 there is the bias to store. */
    block.k = qk_min(k, gemm->k - done);
    if (block.k)
      gemm->fetch(gemm->source, &(qk_region){region->batch, region->row, done, region->rows, block.k}, scratch->a);
    block.b = first + done * QK_PANEL_WIDTH * element;
    done += block.k;
    block.upcoming = first + (done < gemm->k ? done : panels * gemm->k) * QK_PANEL_WIDTH * element;
    block.registers = in_registers && done == gemm->k ? &registers : NULL;
    gemm->isa->gemm(&block, scratch);
    block.start = sums;
    block.start_pitch = pitch;
  } while (done < gemm->k);
  if (to && !in_registers) qk_run_epilogue(to->epilogue, &to->placed, sums, pitch, to->out, scratch);
}

typedef struct grid {
  const qk_gemm *gemm;
  size_t row_units, row_blocks, column_units, column_blocks, count, regions_per_task;
  void (*run)(const void *job, const qk_region *region, qk_scratch *scratch);
  const void *job;
} grid;

enum { COLUMN_UNIT = 2 * QK_PANEL_WIDTH };

static void run_regions(void *context, size_t task, void *scratch) {
  const grid *g = context;
  const size_t row_unit = g->gemm->isa->tile_rows;
  for (size_t i = task * g->regions_per_task; i < qk_min((task + 1) * g->regions_per_task, g->count); i++) {
    size_t column_block = i % g->column_blocks, row_block = i / g->column_blocks % g->row_blocks;
    qk_region region = {
        .batch = i / g->column_blocks / g->row_blocks,
        .row = qk_boundary(row_block, g->row_blocks, g->row_units) * row_unit,
        .column = qk_boundary(column_block, g->column_blocks, g->column_units) * COLUMN_UNIT,
    };
    region.rows =
        qk_min(qk_boundary(row_block + 1, g->row_blocks, g->row_units) * row_unit, g->gemm->rows) - region.row;
    region.columns =
        qk_min(qk_boundary(column_block + 1, g->column_blocks, g->column_units) * COLUMN_UNIT, g->gemm->columns) -
        region.column;
    g->run(g->job, &region, scratch);
  }
}

void qk_for_each_region(const qk_call *call, const qk_gemm *gemm,
                        void (*run)(const void *job, const qk_region *region, qk_scratch *scratch), const void *job) {
  enum { BLOCK_SUMS = 24 * 1024, REGIONS_PER_THREAD = 3, WORTH_SPLITTING = 1 << 19 };
  if (!gemm->batches || !gemm->rows || !gemm->columns) return;
  const size_t row_unit = gemm->isa->tile_rows;
  grid g = {gemm, qk_ceil_div(gemm->rows, row_unit), .column_units = qk_ceil_div(gemm->columns, COLUMN_UNIT),
            .run = run, .job = job};
  g.row_blocks = qk_ceil_div(g.row_units, QK_BLOCK_ROWS / row_unit);
  size_t rows = qk_ceil_div(g.row_units, g.row_blocks) * row_unit;
  g.column_blocks = qk_ceil_div(g.column_units, qk_min(QK_BLOCK_COLUMNS, BLOCK_SUMS / rows) / COLUMN_UNIT);

  /* Split further, along the longer side, until every thread has several regions and all have equally many. */
  for (;;) {
    rows = qk_min(qk_ceil_div(g.row_units, g.row_blocks) * row_unit, gemm->rows);
    size_t columns = qk_min(qk_ceil_div(g.column_units, g.column_blocks) * COLUMN_UNIT, gemm->columns);
    /* With few rows, the time goes to reading the weights. */
    size_t work = qk_max(rows, 8) * columns * qk_min(gemm->k + 8, WORTH_SPLITTING / 32);
    g.count = gemm->batches * g.row_blocks * g.column_blocks;
    g.regions_per_task = qk_items_per_task(call, g.count, work / 16);
    size_t per_thread = g.count / call->threads;
    bool balanced =
        per_thread >= 4 * REGIONS_PER_THREAD || (per_thread >= REGIONS_PER_THREAD && g.count % call->threads == 0);
    if (call->threads == 1 || balanced || work < WORTH_SPLITTING) break;
    if (g.column_blocks < g.column_units && (columns > rows || g.row_blocks == g.row_units)) g.column_blocks++;
    else if (g.row_blocks < g.row_units && rows > 4 * row_unit) g.row_blocks++;
    else break;
  }
  if (g.regions_per_task < g.count && g.count < 64 * call->threads) g.regions_per_task = 1;
  call->parallel(call, qk_ceil_div(g.count, g.regions_per_task), run_regions, &g);
}
