#include "qgemm.h"

void qk_read_qgemm(qk_reader *reader, const qk_call *call, size_t column_sets, qk_qgemm *gemm) {
  const qk_tensor *inputs = gemm->inputs = call->inputs;
  const qk_tensor *zeros = &inputs[QK_QGEMM_B_ZEROS], *factors = &inputs[QK_QGEMM_FACTORS];
  gemm->isa = qk_step_of(call)->integers;
  gemm->tiles =
      gemm->sizes.rows >= QK_LEAST_TILE_ROWS && gemm->sizes.k >= QK_LEAST_TILE_K ? qk_step_of(call)->tiles : NULL;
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
static uint32_t flip_of(const qk_qgemm *gemm, bool as_bytes) {
  const uint32_t dtype = gemm->inputs[QK_QGEMM_A].dtype;
  if (qk_element_size(dtype) == 2) return dtype == QK_UINT16 ? 0x8000 : 0;
  return qk_is_signed(dtype) == (as_bytes && gemm->isa->signed_bytes) ? 0 : 0x80;
}

/* A region's sums on their way. */
typedef struct summing {
  const qk_qgemm *gemm;
  const qk_region *region;
  size_t first_panel;
  qk_staging staging;
  qk_integer_block block;
  bool hopes_for_safe_rows, needs_safe_rows;
} summing;

static void multiply_panels(const summing *s, size_t done, qk_integer_scratch *scratch) {
  const qk_qgemm *gemm = s->gemm;
  qk_integer_block block = s->block;
  const size_t panels = block.pitch / QK_INTEGER_PANEL;
  for (size_t panel = 0, at = 0; panel < panels; panel++, at += QK_INTEGER_PANEL) {
    const size_t next_panel = panel + 1 < panels ? panel + 1 : done + block.k < gemm->sizes.k ? 0 : panels;
    const size_t next_k = next_panel == panels ? 0 : next_panel ? done : done + block.k;
    block.columns = qk_min(s->region->columns - at, QK_INTEGER_PANEL);
    block.b = weights_at(gemm, s->first_panel + panel, done, block.k, scratch);
    block.upcoming = (const char *)gemm->inputs[QK_QGEMM_B].data + (s->first_panel + next_panel) * gemm->panel_bytes +
                     (next_k * QK_INTEGER_PANEL >> gemm->nibbles);
    block.b_sums = done ? NULL : s->block.b_sums + at;
    block.sums = s->block.sums + at;
    block.high = s->block.high ? s->block.high + at : NULL;
    (gemm->tiles ? gemm->tiles->integer_gemm : gemm->isa->gemm)(&block, scratch);
  }
}

/* False if it gave up, because it needed safe rows and the first were not. */
static bool sum_region(summing *s, bool as_bytes, qk_integer_scratch *scratch) {
  const qk_qgemm *gemm = s->gemm;
  const qk_region *region = s->region;
  const size_t all_k = gemm->sizes.k, most_k = as_bytes ? QK_BYTES_K : QK_PAIRS_K;
  const size_t block_k = qk_round_up(qk_ceil_div(all_k, qk_max(qk_ceil_div(all_k, most_k), 1)), 64);
  const int32_t flip = (int32_t)(s->staging.flip = flip_of(gemm, as_bytes));
  s->block.a_as_bytes = s->staging.as_bytes = as_bytes;
  s->block.a_zero = gemm->a_zero + (qk_is_signed(gemm->inputs[QK_QGEMM_A].dtype) ? flip : -flip);
  if (s->staging.row_sums)
    gemm->isa->fill(s->staging.row_sums, (uint32_t)(-s->block.a_zero * (int32_t)all_k), region->rows * sizeof(int32_t));
  size_t done = 0;
  do { /* Even with a K of 0 there are the offsets to store. */
    const size_t k = s->block.k = qk_min(block_k, all_k - done);
    if (k)
      gemm->stage(gemm->source, &(qk_region){region->batch, region->row, done, region->rows, k}, &s->staging, scratch);
    s->block.a_is_safe = as_bytes && s->hopes_for_safe_rows && gemm->isa->make_rows_safe(region->rows, k, scratch);
    if (as_bytes && s->needs_safe_rows && !s->block.a_is_safe && !done) return false;
    if (gemm->tiles && !as_bytes) gemm->tiles->split_int16(scratch->a, region->rows, k);
    multiply_panels(s, done, scratch);
  } while ((done += s->block.k) < all_k);
  return true;
}

void qk_qgemm_region(const qk_qgemm *gemm, const qk_region *region, size_t matrix, size_t column_set,
                     const qk_view *out, qk_integer_scratch *scratch) {
  enum { SAMPLE_K = 64, SMALL_ZERO = 32, LEAST_SAFE_COLUMNS = 32 };
  const qk_tensor *zeros = &gemm->inputs[QK_QGEMM_B_ZEROS];
  const uint32_t dtype = gemm->inputs[QK_QGEMM_A].dtype;
  const size_t pitch = qk_round_up(region->columns, QK_INTEGER_PANEL), sample = qk_min(gemm->sizes.k, SAMPLE_K);
  const size_t column = matrix * gemm->padded_columns + region->column;
  const size_t set_column = column_set * gemm->padded_columns + region->column;
  qk_requantization requantization = qk_requantization_at(gemm->requantization, set_column);
  const bool wide = requantization.shift < 0, has_bytes = qk_element_size(dtype) == 1;
  summing s = {gemm, region, column / QK_INTEGER_PANEL,
               .staging.row_sums = zeros->dtype == QK_ABSENT ? NULL : scratch->row_sums};
  s.block = (qk_integer_block){.rows = region->rows,
                               .a = scratch->a,
                               .b_sums = (const int32_t *)gemm->inputs[QK_QGEMM_B_SUMS].data + column,
                               .sums = scratch->sums,
                               .high = wide ? scratch->high : NULL,
                               .pitch = pitch};

  const bool suits_weights =
      has_bytes && gemm->isa->prefers_bytes(weights_at(gemm, s.first_panel, 0, sample, scratch), sample, region->rows);
  s.hopes_for_safe_rows = has_bytes && gemm->isa->make_rows_safe && gemm->a_zero - qk_lowest_of(dtype) < SMALL_ZERO &&
                          region->rows >= QK_LEAST_BYTE_ROWS && region->columns >= LEAST_SAFE_COLUMNS;
  s.needs_safe_rows = !suits_weights;
  if (!sum_region(&s, suits_weights || s.hopes_for_safe_rows, scratch)) sum_region(&s, false, scratch);

  if (wide || s.staging.row_sums) {
    qk_correction correction = {
        NULL, s.staging.row_sums, zeros->count > 1, s.block.high, s.block.b_sums, s.block.a_zero, 0};
    if (s.staging.row_sums)
      correction.b_zeros = (const int32_t *)zeros->data + (correction.per_column ? set_column : 0);
    if (wide) correction.shift = -requantization.shift, requantization.shift = 0;
    gemm->isa->correct(&correction, scratch->sums, pitch, region->rows, region->columns);
  }
  gemm->isa->requantize(&requantization, scratch->sums, pitch, out, region->rows, region->columns);
}

void qk_for_each_qgemm_region(const qk_call *call, const qk_qgemm *gemm, qk_region_task *run, const void *job) {
  const qk_blocking blocking = {gemm->tiles ? QK_TILE_SIDE : gemm->isa->tile_rows, QK_INTEGER_ROWS, QK_BLOCK_COLUMNS,
                                QK_INTEGER_SUMS};
  qk_for_each_block(call, gemm->sizes, blocking, run, job);
}
