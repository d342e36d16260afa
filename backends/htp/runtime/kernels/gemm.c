#include "gemm.h"

enum { LEAST_DOT_K = 32 };

void qk_widen_bias(const qk_isa *isa, qk_view bias, size_t column, size_t columns, qk_scratch *scratch) {
  qk_fill(scratch->bias, 0, qk_round_up(columns, QK_PANEL_WIDTH) * sizeof(float));
  bias.offset += (ptrdiff_t)column;
  if (bias.dtype != QK_ABSENT) isa->widen(scratch->bias, 0, &bias, 1, columns);
}

void qk_choose_tiles(const qk_call *call, uint32_t a_dtype, uint32_t b_dtype, qk_gemm *gemm) {
  gemm->tiles =
      a_dtype == QK_FLOAT16 && b_dtype == QK_FLOAT16 && gemm->k >= QK_LEAST_TILE_K ? qk_step_of(call)->tiles : NULL;
}

/* One column would use a sixteenth of each vector, so the vectors run along K instead. */
static void multiply_by_column(const qk_gemm *gemm, const qk_weights *weights, const qk_region *region, float *sums,
                               size_t pitch, qk_scratch *scratch) {
  enum { ROWS = 8 }; /* So few that they stay in the first-level cache, and that A is read almost in order. */
  const size_t piece = sizeof scratch->b / sizeof(float);
  for (size_t row = 0; row < region->rows; row++)
    qk_copy(sums + row * pitch, scratch->bias, QK_PANEL_WIDTH * sizeof(float));
  for (size_t first = 0; first < gemm->k; first += piece) {
    const size_t end = qk_min(first + piece, gemm->k);
    const qk_view column = {(void *)weights->panels, weights->dtype, (ptrdiff_t)first * QK_PANEL_WIDTH, 0,
                            QK_PANEL_WIDTH};
    gemm->isa->widen(scratch->b, 0, &column, 1, end - first);
    for (size_t row = 0; row < region->rows; row += ROWS) {
      for (size_t k = first; k < end; k += QK_BLOCK_K) {
        const qk_region part = {region->batch, region->row + row, k, qk_min(region->rows - row, ROWS),
                                qk_min(end - k, QK_BLOCK_K)};
        gemm->fetch(gemm->source, &part, scratch->a);
        for (size_t i = 0; i < part.rows; i++)
          sums[(row + i) * pitch] +=
              gemm->isa->dot(scratch->a + i * QK_BLOCK_PITCH, scratch->b + k - first, part.columns);
      }
    }
  }
}

void qk_gemm_region(const qk_gemm *gemm, const qk_weights *weights, const qk_region *region, float *sums, size_t pitch,
                    const qk_destination *to, qk_scratch *scratch) {
  const size_t element = qk_element_size(weights->dtype), panels = qk_ceil_div(region->columns, QK_PANEL_WIDTH);
  const char *first = (const char *)weights->panels + region->column * gemm->k * element;
  qk_register_epilogue registers;
  bool in_registers =
      to && gemm->columns % QK_PANEL_WIDTH == 0 && qk_fits_in_registers(to->epilogue, &to->placed, to->out, &registers);
  qk_widen_bias(gemm->isa, weights->bias, region->column, region->columns, scratch);
  if (gemm->columns == 1 && gemm->k >= LEAST_DOT_K) {
    multiply_by_column(gemm, weights, region, sums, pitch, scratch);
    if (to) qk_run_epilogue(to->epilogue, &to->placed, sums, pitch, to->out, scratch);
    return;
  }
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
  size_t k = qk_round_up(qk_ceil_div(gemm->k, blocks), QK_SPLIT_K), done = 0;
  do { /* Even with a K of 0 there is the bias to store. */
    block.k = qk_min(k, gemm->k - done);
    if (block.k)
      gemm->fetch(gemm->source, &(qk_region){region->batch, region->row, done, region->rows, block.k}, scratch->a);
    block.b = first + done * QK_PANEL_WIDTH * element;
    done += block.k;
    block.upcoming = first + (done < gemm->k ? done : panels * gemm->k) * QK_PANEL_WIDTH * element;
    block.registers = in_registers && done == gemm->k ? &registers : NULL;
    (gemm->tiles ? gemm->tiles->gemm : gemm->isa->gemm)(&block, scratch);
    block.start = sums;
    block.start_pitch = pitch;
  } while (done < gemm->k);
  if (to && !in_registers) qk_run_epilogue(to->epilogue, &to->placed, sums, pitch, to->out, scratch);
}

void qk_for_each_region(const qk_call *call, const qk_gemm *gemm, qk_region_task *run, const void *job) {
  enum { TALL_BLOCK_ROWS = 256 };
  _Static_assert(TALL_BLOCK_ROWS * QK_BLOCK_PITCH <= QK_COUNT_OF(((qk_scratch *)0)->a), "A fits");
  /* The larger a block, the less often its operands are converted, so long as they stay in the cache with its sums. */
  qk_blocking blocking = {gemm->isa->tile_rows, QK_BLOCK_ROWS, QK_BLOCK_COLUMNS, 24 * 1024};
  if (gemm->isa->has_big_cores) blocking.rows = TALL_BLOCK_ROWS, blocking.sums = 64 * 1024;
  if (gemm->tiles) blocking.tile_rows = QK_TILE_SIDE, blocking.sums = 96 * 1024;
  qk_for_each_block(call, qk_sizes_of(gemm), blocking, run, job);
}
