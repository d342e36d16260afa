/* 3 x 3 integer convolution with a quarter of the multiplications, and the very same sums. A 16-bit image is convolved
 * as two images of bytes. */
#include "qconv.h"

enum {
  SIDE = 4,
  COLUMNS = 2 * QK_INTEGER_PANEL,
  MOST_ROWS = 30,     /* Of each point's GEMM: a patch has one for each of its bytes. */
  LEAST_PATCHES = 12, /* With fewer, reading the eight times larger filters takes longer than is saved. */
  MOST_BYTES = 40 << 20
};

/* What is derived from the weights on the first run. The filters follow the columns' sums. */
typedef struct derived {
  bool inexact; /* Some weights are too large for the method. */
  _Alignas(QK_ALIGNMENT) int32_t column_sums[];
} derived;

typedef struct job {
  const qk_qconv_job *conv;
  const qk_integer_isa *isa;
  derived *state;
  char *filters;
  size_t panel_bytes, planes;
  size_t patch_rows, patch_columns, patches, patch_blocks, column_blocks;
} job;

static size_t patches_along(const qk_qconv_job *conv, size_t axis) {
  return qk_ceil_div((size_t)conv->geometry.axes[axis].output, SIDE);
}

static size_t filter_bytes(size_t channels) { return QK_PATCH_POINTS * channels * sizeof(int16_t); }

/* The rows of staged A that a patch takes. */
static size_t staged_rows(const qk_qconv_job *conv) {
  return QK_PATCH_POINTS * qk_element_size(conv->gemm.inputs[QK_QGEMM_A].dtype) *
         qk_ceil_div(conv->group_channels, QK_PAIRS_K);
}

size_t qk_qwinograd_bytes(const qk_call *call, const qk_qconv_job *conv) {
  const qk_qgemm *gemm = &conv->gemm;
  const size_t channels = conv->group_channels, columns = gemm->padded_columns;
  const uint32_t weights = 1u << QK_QGEMM_B | (gemm->inputs[QK_QGEMM_B_ZEROS].dtype != QK_ABSENT) << QK_QGEMM_B_ZEROS;
  const bool suits = gemm->isa->winograd && qk_is_plain_3x3(&conv->geometry) && gemm->sizes.batches == 1 &&
                     !gemm->nibbles && (qk_step_of(call)->constant_inputs & weights) == weights &&
                     channels % QK_INTEGER_PANEL == 0 &&
                     (gemm->requantization.shift >= 0 || qk_element_size(gemm->inputs[QK_QGEMM_A].dtype) == 2);
  const bool pays =
      suits && channels && conv->geometry.pixels && columns && columns <= MOST_BYTES / filter_bytes(channels) &&
      conv->geometry.axes[QK_HEIGHT].output >= 3 && conv->geometry.axes[QK_WIDTH].output >= 3 &&
      conv->geometry.images * patches_along(conv, QK_HEIGHT) * patches_along(conv, QK_WIDTH) >= LEAST_PATCHES;
  return pays ? sizeof(derived) + columns * (sizeof(int32_t) + filter_bytes(channels)) : 0;
}

static void derive_panel(void *context, size_t panel, void *scratch) {
  (void)scratch;
  const job *j = context;
  const qk_qgemm *gemm = &j->conv->gemm;
  const qk_tensor *given = &gemm->inputs[QK_QGEMM_B_ZEROS];
  int32_t zeros[QK_INTEGER_PANEL] = {0};
  for (size_t i = 0; given->dtype != QK_ABSENT && i < QK_INTEGER_PANEL; i++)
    zeros[i] = ((const int32_t *)given->data)[given->count > 1 ? panel * QK_INTEGER_PANEL + i : 0];
  const char *weights = (const char *)gemm->inputs[QK_QGEMM_B].data + panel * gemm->panel_bytes;
  if (!j->isa->winograd->transform_filters(j->filters + panel * j->panel_bytes,
                                           j->state->column_sums + panel * QK_INTEGER_PANEL, weights, zeros,
                                           j->conv->group_channels))
    __atomic_store_n(&j->state->inexact, true, __ATOMIC_RELAXED);
}

typedef struct place {
  size_t image, y, x; /* Of a patch's first output pixel. */
} place;

static place place_of(const job *j, size_t patch) {
  return (place){patch / j->patch_columns / j->patch_rows, patch / j->patch_columns % j->patch_rows * SIDE,
                 patch % j->patch_columns * SIDE};
}

static void transform_patches(const job *j, const qk_patches *patches, size_t first, char *padding) {
  const qk_geometry *g = &j->conv->geometry;
  const qk_axis *height = &g->axes[QK_HEIGHT], *width = &g->axes[QK_WIDTH];
  const char *x_data = j->conv->gemm.inputs[QK_QGEMM_A].data;
  j->isa->fill(padding, qk_repeated(patches->dtype, j->conv->gemm.a_zero), g->channels * j->planes);
  for (size_t i = 0; i < patches->count; i++) {
    const place at = place_of(j, first + i);
    const char *pixels[QK_PATCH_POINTS];
    for (ptrdiff_t point = 0; point < QK_PATCH_POINTS; point++) {
      const ptrdiff_t y = (ptrdiff_t)at.y + point / 6 - height->pad_before,
                      x = (ptrdiff_t)at.x + point % 6 - width->pad_before;
      const bool inside = y >= 0 && y < height->input && x >= 0 && x < width->input;
      pixels[point] = inside ? x_data + qk_offset_of(g, (ptrdiff_t)at.image, 0, y, x) * (ptrdiff_t)j->planes : padding;
    }
    j->isa->winograd->transform_patch(patches, i, pixels);
  }
}

/* The sums are [4 lines][patches][4 pixels][columns]. Neighbouring patches of one row are finished together. */
static void finish_patches(const job *j, const qk_region *region, const qk_integer_block *block) {
  const qk_qconv_job *conv = j->conv;
  const size_t height = (size_t)conv->geometry.axes[QK_HEIGHT].output,
               width = (size_t)conv->geometry.axes[QK_WIDTH].output;
  const size_t outputs = conv->gemm.sizes.columns;
  qk_requantization requantization = qk_requantization_at(conv->gemm.requantization, region->column);
  if (requantization.shift < 0) {
    const qk_correction correction = {.high = block->high, block->b_sums, block->a_zero, -requantization.shift};
    j->isa->correct(&correction, block->sums, block->pitch, SIDE * SIDE * region->rows, region->columns);
    requantization.shift = 0;
  }
  for (size_t done = 0, count; done < region->rows; done += count) {
    const place at = place_of(j, region->row + done);
    count = qk_min(region->rows - done, j->patch_columns - at.x / SIDE);
    for (size_t y = 0; y < qk_min(SIDE, height - at.y); y++) {
      const size_t offset = ((at.image * height + at.y + y) * width + at.x) * outputs + region->column;
      const qk_view out = {conv->out->data, conv->out->dtype, (ptrdiff_t)offset, (ptrdiff_t)outputs, 1};
      j->isa->requantize(&requantization, block->sums + (y * region->rows + done) * SIDE * block->pitch, block->pitch,
                         &out, qk_min(count * SIDE, width - at.x), region->columns);
    }
  }
}

static void run_block(void *context, size_t task, void *memory) {
  const job *j = context;
  qk_scratch *scratch = memory;
  const qk_qgemm *gemm = &j->conv->gemm;
  const uint32_t dtype = gemm->inputs[QK_QGEMM_A].dtype;
  const size_t patch_block = task / j->column_blocks, column_block = task % j->column_blocks;
  const size_t first = qk_boundary(patch_block, j->patch_blocks, j->patches),
               panels = gemm->padded_columns / QK_INTEGER_PANEL;
  const qk_patches patches = {(char *)scratch->a,
                              (int32_t *)scratch->tile,
                              dtype,
                              qk_boundary(patch_block + 1, j->patch_blocks, j->patches) - first,
                              j->planes,
                              j->conv->group_channels};
  transform_patches(j, &patches, first, scratch->integers.a);

  const int32_t centre = qk_lowest_of(dtype) + (j->planes == 1 ? 0x80 : 0x8080); /* Each byte is taken less 128. */
  const size_t end =
      qk_min(qk_boundary(column_block + 1, j->column_blocks, panels) * QK_INTEGER_PANEL, gemm->sizes.columns);
  for (size_t column = qk_boundary(column_block, j->column_blocks, panels) * QK_INTEGER_PANEL; column < end;
       column += COLUMNS) {
    const qk_region region = {0, first, column, patches.count, qk_min(end - column, COLUMNS)};
    const qk_integer_block block = {.columns = region.columns,
                                    .b_sums = j->state->column_sums + column,
                                    gemm->a_zero - centre,
                                    scratch->integers.sums,
                                    scratch->integers.high,
                                    COLUMNS};
    j->isa->winograd->convolve_patches(&patches, j->filters + column / QK_INTEGER_PANEL * j->panel_bytes, &block);
    finish_patches(j, &region, &block);
  }
}

bool qk_try_qwinograd(const qk_call *call, const qk_qconv_job *conv) {
  qk_step *step = qk_step_of(call);
  const size_t bytes = qk_qwinograd_bytes(call, conv), panels = conv->gemm.padded_columns / QK_INTEGER_PANEL;
  if (!bytes || bytes != step->state_bytes) return false;
  job j = {conv,
           conv->gemm.isa,
           step->state,
           .panel_bytes = QK_INTEGER_PANEL * filter_bytes(conv->group_channels),
           qk_element_size(conv->gemm.inputs[QK_QGEMM_A].dtype),
           patches_along(conv, QK_HEIGHT),
           patches_along(conv, QK_WIDTH)};
  j.filters = (char *)(j.state->column_sums + conv->gemm.padded_columns);
  if (!step->state_ready) j.state->inexact = false, call->parallel(call, panels, derive_panel, &j);
  step->state_ready = true;
  if (j.state->inexact) return false;

  const size_t most_rows = qk_min(MOST_ROWS, QK_INTEGER_SUMS / (SIDE * SIDE * COLUMNS));
  const size_t fitting = sizeof step->scratch->a / QK_STAGED_PITCH / staged_rows(conv);
  j.patches = conv->geometry.images * j.patch_rows * j.patch_columns;
  j.patch_blocks = qk_ceil_div(j.patches, qk_min(fitting, j.planes == 1 ? most_rows : most_rows / 2 + 1));
  j.column_blocks = 1;
  while (j.patch_blocks * j.column_blocks % call->threads) { /* The same number of blocks for every thread. */
    if (j.patches / (j.patch_blocks + 1) >= LEAST_PATCHES) j.patch_blocks++;
    else if (j.column_blocks < panels) j.column_blocks++;
    else break;
  }
  call->parallel(call, j.patch_blocks * j.column_blocks, run_block, &j);
  return true;
}
