#include "qgemm.h"

void qk_read_qgemm(qk_reader *reader, const qk_call *call, size_t column_sets, qk_qgemm *gemm) {
  const qk_tensor *inputs = gemm->inputs = call->inputs;
  const qk_tensor *zeros = &inputs[QK_QGEMM_B_ZEROS], *factors = &inputs[QK_QGEMM_FACTORS];
  gemm->isa = qk_step_of(call)->integers;
  gemm->a_zero = qk_read_element(reader, inputs[QK_QGEMM_A].dtype);
  gemm->nibbles = qk_read_weight_bits(reader) == 4;
  gemm->block = qk_read_size(reader);
  gemm->padded_columns = qk_round_up(gemm->sizes.columns, QK_INTEGER_PANEL);
  gemm->panel_bytes = qk_integer_panel_bytes(reader, gemm->sizes.k, gemm->nibbles);
  gemm->matrices = gemm->padded_columns ? inputs[QK_QGEMM_B_SUMS].count / gemm->padded_columns : (size_t)QK_SIZE_LIMIT;
  const size_t all_columns = qk_times(reader, gemm->matrices, gemm->padded_columns);
  const size_t set_columns = qk_times(reader, column_sets, gemm->padded_columns);
  gemm->requantization =
      qk_read_requantization(reader, &inputs[QK_QGEMM_SCALES], set_columns, -16, call->outputs->dtype);
  qk_expect(reader, gemm->sizes.k <= QK_MAX_INTEGER_K && qk_holds(&inputs[QK_QGEMM_B_SUMS], QK_INT32, all_columns));
  qk_expect(reader, qk_holds(&inputs[QK_QGEMM_B], QK_INT8,
                             qk_times(reader, all_columns / QK_INTEGER_PANEL, gemm->panel_bytes)));
  qk_expect(reader,
            zeros->dtype == QK_ABSENT || qk_holds(zeros, QK_INT32, 1) || qk_holds(zeros, QK_INT32, set_columns));
  gemm->blocks = gemm->block ? qk_ceil_div(gemm->sizes.k, gemm->block) : 0;
  if (!gemm->block) qk_expect(reader, factors->dtype == QK_ABSENT);
  else
    qk_expect(reader, gemm->nibbles && gemm->block % 8 == 0 &&
                          qk_holds(factors, QK_UINT8, qk_times(reader, all_columns, gemm->blocks)));
}

/* A panel's 8-bit weights for `count` steps of K from `first`: in place, or unpacked. Panels count through matrices. */
static const char *weights_at(const qk_qgemm *gemm, size_t panel, size_t first, size_t count,
                              qk_integer_scratch *scratch) {
  const char *weights = (const char *)gemm->inputs[QK_QGEMM_B].data + panel * gemm->panel_bytes;
  if (!gemm->nibbles) return weights + first * QK_INTEGER_PANEL;
  for (size_t k = first, end = first + count, run; k < end; k += run) {
    const uint8_t *factors = NULL;
    run = end - k;
    if (gemm->block) {
      factors = (const uint8_t *)gemm->inputs[QK_QGEMM_FACTORS].data +
                (panel * gemm->blocks + k / gemm->block) * QK_INTEGER_PANEL;
      run = qk_min(run, gemm->block - k % gemm->block);
    }
    gemm->isa->unpack(scratch->unpacked + (k - first) * QK_INTEGER_PANEL, weights + k * QK_INTEGER_PANEL / 2, factors,
                      run);
  }
  return scratch->unpacked;
}

/* 8-bit elements are staged unsigned unless the dot product wants them signed, and 16-bit ones signed. */
static qk_staging staging_for(const qk_qgemm *gemm, size_t rows, size_t first_panel, qk_integer_scratch *scratch) {
  const uint32_t dtype = gemm->inputs[QK_QGEMM_A].dtype;
  if (qk_element_size(dtype) == 2) return (qk_staging){.flip = dtype == QK_UINT16 ? 0x8000 : 0};
  const size_t sample = qk_min(gemm->sizes.k, 64);
  const bool as_bytes = gemm->isa->prefers_bytes(weights_at(gemm, first_panel, 0, sample, scratch), sample, rows);
  return (qk_staging){as_bytes, qk_is_signed(dtype) == (as_bytes && gemm->isa->signed_bytes) ? 0 : 0x80, NULL};
}

void qk_qgemm_region(const qk_qgemm *gemm, const qk_region *region, size_t matrix, size_t column_set,
                     const qk_view *out, qk_integer_scratch *scratch) {
  const qk_tensor *zeros = &gemm->inputs[QK_QGEMM_B_ZEROS];
  const size_t all_k = gemm->sizes.k, pitch = qk_round_up(region->columns, QK_INTEGER_PANEL);
  const size_t column = matrix * gemm->padded_columns + region->column, first_panel = column / QK_INTEGER_PANEL;
  const size_t set_column = column_set * gemm->padded_columns + region->column, panels = pitch / QK_INTEGER_PANEL;
  const int32_t *b_sums = (const int32_t *)gemm->inputs[QK_QGEMM_B_SUMS].data + column;
  qk_requantization requantization = qk_requantization_at(gemm->requantization, set_column);
  const bool wide = requantization.shift < 0;

  qk_staging staging = staging_for(gemm, region->rows, first_panel, scratch);
  const int32_t flip = (int32_t)staging.flip;
  const int32_t a_zero = gemm->a_zero + (qk_is_signed(gemm->inputs[QK_QGEMM_A].dtype) ? flip : -flip);
  if (zeros->dtype != QK_ABSENT) {
    staging.row_sums = scratch->row_sums;
    gemm->isa->fill(scratch->row_sums, (uint32_t)(-a_zero * (int32_t)all_k), region->rows * sizeof(int32_t));
  }

  const size_t most_k = staging.as_bytes ? QK_BYTES_K : QK_PAIRS_K;
  const size_t block_k = qk_round_up(qk_ceil_div(all_k, qk_max(qk_ceil_div(all_k, most_k), 1)), 32);
  qk_integer_block block = {.rows = region->rows, .a = scratch->a, staging.as_bytes, .a_zero = a_zero, .pitch = pitch};
  size_t done = 0;
  do { /* Even with a K of 0 there are the offsets to store. */
    block.k = qk_min(block_k, all_k - done);
    if (block.k)
      gemm->stage(gemm->source, &(qk_region){region->batch, region->row, done, region->rows, block.k}, &staging,
                  scratch);
    for (size_t panel = 0, at = 0; panel < panels; panel++, at += QK_INTEGER_PANEL) {
      const size_t next_panel = panel + 1 < panels ? panel + 1 : done + block.k < all_k ? 0 : panels;
      const size_t next_k = next_panel == panels ? 0 : next_panel ? done : done + block.k;
      block.columns = qk_min(region->columns - at, QK_INTEGER_PANEL);
      block.b = weights_at(gemm, first_panel + panel, done, block.k, scratch);
      block.upcoming = (const char *)gemm->inputs[QK_QGEMM_B].data + (first_panel + next_panel) * gemm->panel_bytes +
                       (next_k * QK_INTEGER_PANEL >> gemm->nibbles);
      block.b_sums = done ? NULL : b_sums + at;
      block.sums = scratch->sums + at;
      block.high = wide ? scratch->high + at : NULL;
      gemm->isa->gemm(&block, scratch);
    }
  } while ((done += block.k) < all_k);

  if (wide || staging.row_sums) {
    qk_correction correction = {.row_sums = staging.row_sums, zeros->count > 1, scratch->high, b_sums, a_zero, 0};
    if (staging.row_sums) correction.b_zeros = (const int32_t *)zeros->data + (correction.per_column ? set_column : 0);
    if (wide) correction.shift = -requantization.shift, requantization.shift = 0;
    gemm->isa->correct(&correction, scratch->sums, pitch, region->rows, region->columns);
  }
  gemm->isa->requantize(&requantization, scratch->sums, pitch, out, region->rows, region->columns);
}

void qk_for_each_qgemm_region(const qk_call *call, const qk_qgemm *gemm, qk_region_task *run, const void *job) {
  const qk_blocking blocking = {gemm->isa->tile_rows, QK_INTEGER_ROWS, QK_BLOCK_COLUMNS, QK_INTEGER_SUMS};
  qk_for_each_block(call, gemm->sizes, blocking, run, job);
}
