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

void qk_for_each_region(const qk_call *call, const qk_gemm *gemm, qk_region_task *run, const void *job) {
  const qk_blocking blocking = {gemm->isa->tile_rows, QK_BLOCK_ROWS, QK_BLOCK_COLUMNS, 24 * 1024};
  qk_for_each_block(call, qk_sizes_of(gemm), blocking, run, job);
}
