#include "blocked.h"

void qk_read_blocked(qk_reader *reader, const qk_call *call, const qk_tensor *inputs, size_t matrices, size_t k,
                     size_t columns, qk_blocked *blocked) {
  const qk_tensor *panels = &inputs[0], *scales = &inputs[1], *zeros = &inputs[2];
  const bool nibbles = qk_read_weight_bits(reader) == 4;
  const size_t block = (size_t)qk_read_between(reader, 8, QK_SIZE_LIMIT);
  *blocked = (qk_blocked){
      .first = {panels->data, scales->data, zeros->dtype == QK_ABSENT ? NULL : zeros->data, block, nibbles,
                scales->dtype == QK_FLOAT16, NULL},
      .panels = qk_ceil_div(columns, QK_INTEGER_PANEL),
      .panel_bytes = qk_integer_panel_bytes(reader, k, nibbles),
      .panel_scales = qk_times(reader, qk_ceil_div(k, block), QK_INTEGER_PANEL),
      .group = qk_min(block & -block, 128),
  };
  /* Float32 activations have more digits than int16 would keep. */
  const qk_integer_isa *integers = qk_step_of(call)->integers;
  if (call->inputs->dtype == QK_FLOAT16 && integers->scaled_gemm) blocked->integers = integers;
  const bool suits_tiles = blocked->group >= QK_LEAST_TILE_GROUP && k % qk_min(blocked->group, 64) == 0 &&
                           (nibbles || !blocked->first.zeros);
  if (blocked->integers && suits_tiles) blocked->tiles = qk_step_of(call)->tiles;
  const size_t all_panels = qk_times(reader, matrices, blocked->panels);
  const size_t all_scales = qk_times(reader, all_panels, blocked->panel_scales);
  qk_expect(reader, block % 8 == 0 && qk_holds(panels, QK_INT8, qk_times(reader, all_panels, blocked->panel_bytes)));
  qk_expect(reader, qk_is_real(scales->dtype) && scales->count == all_scales);
  qk_expect(reader, zeros->dtype == QK_ABSENT || qk_holds(zeros, QK_INT8, all_scales));
}

qk_blocked_panel qk_blocked_panel_at(const qk_blocked *blocked, size_t panel) {
  qk_blocked_panel found = blocked->first;
  found.weights += panel * blocked->panel_bytes;
  found.scales = (const char *)found.scales + panel * blocked->panel_scales * (found.half_scales ? 2 : 4);
  if (found.zeros) found.zeros += panel * blocked->panel_scales;
  return found;
}

/* Dequantizes the weights a piece at a time, for the float kernel. */
static void multiply_in_floats(const qk_gemm *gemm, const qk_blocked *blocked, size_t first_panel,
                               const qk_region *region, size_t pitch, qk_scratch *scratch) {
  for (size_t done = 0; done < gemm->k; done += QK_BLOCK_K) {
    const size_t k = qk_min(gemm->k - done, QK_BLOCK_K);
    gemm->fetch(gemm->source, &(qk_region){region->batch, region->row, done, region->rows, k}, scratch->a);
    for (size_t column = 0; column < region->columns; column += QK_INTEGER_PANEL) {
      const qk_blocked_panel panel = qk_blocked_panel_at(blocked, first_panel + column / QK_INTEGER_PANEL);
      gemm->isa->dequantize(scratch->b, &panel, done, k);
      float *sums = scratch->tile + column;
      const qk_block block = {region->rows,
                              QK_INTEGER_PANEL / QK_PANEL_WIDTH,
                              k,
                              scratch->a,
                              scratch->b,
                              QK_FLOAT32,
                              QK_BLOCK_K * QK_PANEL_WIDTH,
                              scratch->b,
                              sums,
                              pitch,
                              sums,
                              pitch,
                              NULL};
      gemm->isa->gemm(&block, scratch);
    }
  }
}

/* As many blocks of K as fit are staged together, so that with few rows each panel is read from end to end. */
static void multiply_in_integers(const qk_gemm *gemm, const qk_blocked *blocked, size_t first_panel,
                                 const qk_region *region, size_t pitch, qk_scratch *scratch) {
  _Static_assert((int)QK_PAIRS_K <= (int)QK_BLOCK_K, "a block is fetched at once");
  qk_integer_scratch *integers = &scratch->integers;
  const size_t rows = region->rows, group = blocked->group;
  const qk_tile_isa *tiles = rows >= QK_LEAST_TILE_ROWS ? blocked->tiles : NULL;
  const size_t room = tiles ? qk_round_up(rows, QK_TILE_SIDE) : rows, span = QK_INTEGER_ROWS / room * QK_PAIRS_K;
  for (size_t first = 0; first < gemm->k; first += span) {
    const size_t end = qk_min(first + span, gemm->k);
#define SCALED_ROWS(row, k)                                                                      \
  {                                                                                              \
    integers->a + (row) * QK_STAGED_PITCH, integers->group_scales + (row) * QK_MAX_GROUPS,       \
        integers->group_sums + (row) * QK_MAX_GROUPS, rows, qk_min(end - (k), QK_PAIRS_K), group \
  }
    for (size_t k = first, row = 0; k < end; k += QK_PAIRS_K, row += room) {
      const qk_scaled_rows a = SCALED_ROWS(row, k);
      gemm->fetch(gemm->source, &(qk_region){region->batch, region->row, k, rows, a.k}, scratch->a);
      blocked->integers->scale_rows(&a, scratch->a, QK_BLOCK_PITCH);
      if (tiles) tiles->split_int16(a.staged, rows, a.k);
    }
    for (size_t column = 0; column < region->columns; column += QK_INTEGER_PANEL) {
      qk_blocked_panel panel = qk_blocked_panel_at(blocked, first_panel + column / QK_INTEGER_PANEL);
      for (size_t k = first, row = 0; k < end; k += QK_PAIRS_K, row += room) {
        const qk_scaled_rows a = SCALED_ROWS(row, k);
        const bool is_last = k + a.k == end;
        panel.upcoming = panel.weights + (is_last ? blocked->panel_bytes : 0) +
                         ((is_last ? first : k + a.k) * QK_INTEGER_PANEL >> panel.nibbles);
        (tiles ? tiles->scaled_gemm : blocked->integers->scaled_gemm)(&a, &panel, k, scratch->tile + column, pitch,
                                                                      integers);
      }
    }
#undef SCALED_ROWS
  }
}

void qk_blocked_region(const qk_gemm *gemm, const qk_blocked *blocked, size_t matrix, qk_view bias,
                       const qk_region *region, const qk_destination *to, qk_scratch *scratch) {
  const size_t padded = qk_round_up(region->columns, QK_INTEGER_PANEL), pitch = padded + QK_MAX_LANES;
  const size_t first_panel = matrix * blocked->panels + region->column / QK_INTEGER_PANEL;
  qk_fill(scratch->bias, 0, padded * sizeof(float));
  qk_widen_bias(gemm->isa, bias, region->column, region->columns, scratch);
  for (size_t row = 0; row < region->rows; row++)
    qk_copy(scratch->tile + row * pitch, scratch->bias, padded * sizeof(float));
  (blocked->integers ? multiply_in_integers : multiply_in_floats)(gemm, blocked, first_panel, region, pitch, scratch);
  qk_run_epilogue(to->epilogue, &to->placed, scratch->tile, pitch, to->out, scratch);
}

void qk_for_each_blocked_region(const qk_call *call, const qk_gemm *gemm, const qk_blocked *blocked,
                                qk_region_task *run, const void *job) {
  enum { ROWS = QK_INTEGER_ROWS < 96 ? QK_INTEGER_ROWS : 96 };
  const size_t tile_rows = blocked->tiles      ? QK_TILE_SIDE
                           : blocked->integers ? blocked->integers->tile_rows
                                               : gemm->isa->tile_rows;
  qk_for_each_block(call, qk_sizes_of(gemm), (qk_blocking){tile_rows, ROWS, QK_BLOCK_COLUMNS, ROWS * QK_BLOCK_COLUMNS},
                    run, job);
}
