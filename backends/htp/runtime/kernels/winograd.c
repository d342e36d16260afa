/* 3 x 3 convolution with a quarter of the multiplications. Its float32 error is a few millionths of a patch's largest
 * value, far below float16's rounding, so it is used for float16 tensors only. It subtracts inputs from each other,
 * which would turn an infinity into NaN: when it meets one, the whole step is done again directly. */
#include "conv.h"

enum {
  SIDE = 4,
  COLUMNS = QK_SPARE_COLUMNS,
  PATCHES_PER_EPILOGUE = QK_BLOCK_ROWS / (SIDE * SIDE),
  POINT_STAGGER = QK_MAX_LANES, /* Keeps the 36 points of one patch out of each other's cache sets. */
  LEAST_PATCHES = 12,           /* With fewer, reading the eight times larger filters takes longer than is saved. */
  MOST_BYTES = 40 << 20
};

typedef struct job {
  const qk_conv_job *conv;
  const qk_isa *isa;
  float *filters;           /* [point][panel][channel][16] */
  size_t channels, outputs; /* Of one group. */
  size_t groups, point_stride;
  size_t patch_rows, patch_columns, patches, patch_blocks, column_blocks;
  bool met_infinity;
} job;

typedef struct place {
  size_t image, y, x; /* Of a patch's first output pixel. */
} place;

static size_t patches_along(const qk_conv_job *conv, size_t axis) {
  return qk_ceil_div((size_t)conv->geometry.axes[axis].output, SIDE);
}

static size_t point_stride_of(const qk_conv_job *conv) {
  return conv->geometry.channels * conv->gemm.columns + POINT_STAGGER;
}

size_t qk_winograd_bytes(const qk_call *call, const qk_conv_job *conv) {
  const qk_axis *axes = conv->geometry.axes;
  size_t channels = conv->group_channels, outputs = conv->gemm.columns;
  bool suits = conv->x->dtype == QK_FLOAT16 && conv->panels->dtype == QK_FLOAT16 &&
               qk_step_of(call)->constant_inputs & 2 && qk_is_plain_3x3(&conv->geometry) &&
               channels % QK_PANEL_WIDTH == 0 && outputs % QK_PANEL_WIDTH == 0;
  /* The choice ignores the batch, so that an image's result does not depend on its company. */
  bool pays = !conv->gemm.tiles && channels >= 32 && outputs >= 32 && axes[QK_HEIGHT].output >= 3 &&
              axes[QK_WIDTH].output >= 3 && conv->geometry.pixels &&
              patches_along(conv, QK_HEIGHT) * patches_along(conv, QK_WIDTH) >= LEAST_PATCHES &&
              conv->geometry.channels * outputs <= MOST_BYTES / (QK_PATCH_POINTS * sizeof(float));
  return suits && pays ? QK_PATCH_POINTS * point_stride_of(conv) * sizeof(float) : 0;
}

static void derive_panel(void *context, size_t panel, void *scratch) {
  (void)scratch;
  const job *j = context;
  size_t count = j->channels * QK_PANEL_WIDTH;
  j->isa->transform_filter(j->filters + panel * count, j->point_stride,
                           (const uint16_t *)j->conv->panels->data + panel * 9 * count, count, count);
}

static place place_of(const job *j, size_t patch) {
  return (place){patch / j->patch_columns / j->patch_rows, patch / j->patch_columns % j->patch_rows * SIDE,
                 patch % j->patch_columns * SIDE};
}

/* Makes row i of each point's A from patch `first + i`. */
static void transform_patches(const job *j, size_t first, size_t count, size_t channel, size_t channels,
                              float *const *points) {
  static const uint16_t padding[QK_BLOCK_K];
  const qk_geometry *g = &j->conv->geometry;
  const qk_axis *height = &g->axes[QK_HEIGHT], *width = &g->axes[QK_WIDTH];
  for (size_t i = 0; i < count; i++) {
    place at = place_of(j, first + i);
    const uint16_t *pixels[QK_PATCH_POINTS];
    for (ptrdiff_t point = 0; point < QK_PATCH_POINTS; point++) {
      ptrdiff_t y = (ptrdiff_t)at.y + point / 6 - height->pad_before,
                x = (ptrdiff_t)at.x + point % 6 - width->pad_before;
      bool inside = y >= 0 && y < height->input && x >= 0 && x < width->input;
      pixels[point] = inside
                          ? (const uint16_t *)j->conv->x->data + qk_offset_of(g, (ptrdiff_t)at.image, 0, y, x) + channel
                          : padding;
    }
    j->isa->transform_patch(points, i * QK_BLOCK_PITCH, pixels, channels);
  }
}

/* Leaves [point][patch][column] in scratch->tile. The region's rows are patches, and its batch is a group. */
static void gemm_points(const job *j, const qk_region *region, size_t sums_stride, qk_scratch *scratch) {
  qk_widen_bias(j->isa, (qk_view){0}, 0, region->columns, scratch);
  size_t k = qk_round_up(qk_ceil_div(j->channels, qk_ceil_div(j->channels, QK_BLOCK_K)), QK_PANEL_WIDTH);
  /* Shallow A matrices lie side by side in the rows. */
  size_t abreast = QK_BLOCK_K / k;
  float *points[QK_PATCH_POINTS];
  for (size_t point = 0; point < QK_PATCH_POINTS; point++)
    points[point] = scratch->a + point / abreast * region->rows * QK_BLOCK_PITCH + point % abreast * k;

  for (size_t channel = 0; channel < j->channels; channel += k) {
    qk_block block = {region->rows,
                      region->columns / QK_PANEL_WIDTH,
                      qk_min(k, j->channels - channel),
                      .b_dtype = QK_FLOAT32,
                      .panel_stride = j->channels * QK_PANEL_WIDTH,
                      .start_pitch = channel ? region->columns : 0,
                      .sums_pitch = region->columns};
    transform_patches(j, region->row, region->rows, region->batch * j->channels + channel, block.k, points);
    const float *filter = j->filters + region->column * j->channels + channel * QK_PANEL_WIDTH;
    for (size_t point = 0; point < QK_PATCH_POINTS; point++) {
      block.a = points[point];
      block.b = filter + point * j->point_stride;
      block.upcoming = filter + (point + 1) % QK_PATCH_POINTS * j->point_stride;
      block.sums = scratch->tile + point * sums_stride;
      block.start = channel ? block.sums : scratch->bias;
      j->isa->gemm(&block, scratch);
    }
  }
}

/* Turns neighbouring patches of one row into four lines of pixels, and finishes those. Returns how many it took. */
static size_t finish_patches(job *j, const qk_region *region, size_t done, size_t sums_stride, qk_scratch *scratch) {
  const qk_conv_job *conv = j->conv;
  const size_t height = (size_t)conv->geometry.axes[QK_HEIGHT].output,
               width = (size_t)conv->geometry.axes[QK_WIDTH].output;
  const place at = place_of(j, region->row + done);
  const size_t count = qk_min(qk_min(region->rows - done, j->patch_columns - at.x / SIDE), PATCHES_PER_EPILOGUE);
  const size_t columns = region->columns, line = count * SIDE * columns;
  for (size_t i = 0; i < count; i++) {
    const float *points = scratch->tile + (done + i) * columns;
    if (!j->isa->restore_patch(scratch->spare + i * SIDE * columns, line, columns, points, sums_stride, scratch->bias,
                               columns))
      __atomic_store_n(&j->met_infinity, true, __ATOMIC_RELAXED);
  }
  for (size_t y = 0; y < qk_min(SIDE, height - at.y); y++) {
    qk_region pixels = {0, (at.image * height + at.y + y) * width + at.x, region->column,
                        qk_min(count * SIDE, width - at.x), columns};
    qk_run_epilogue(&conv->epilogue, &pixels, scratch->spare + y * line, columns,
                    qk_dense_view(conv->out, &conv->epilogue.space, &pixels), scratch);
  }
  return count;
}

static void run_block(void *context, size_t task, void *memory) {
  job *j = context;
  qk_scratch *scratch = memory;
  size_t patch_block = task / j->column_blocks % j->patch_blocks, column_block = task % j->column_blocks,
         panels = j->outputs / QK_PANEL_WIDTH;
  qk_region region = {task / j->column_blocks / j->patch_blocks, qk_boundary(patch_block, j->patch_blocks, j->patches),
                      qk_boundary(column_block, j->column_blocks, panels) * QK_PANEL_WIDTH, 0, 0};
  region.rows = qk_boundary(patch_block + 1, j->patch_blocks, j->patches) - region.row;
  region.columns = qk_boundary(column_block + 1, j->column_blocks, panels) * QK_PANEL_WIDTH - region.column;
  region.column += region.batch * j->outputs;
  size_t sums_stride = region.rows * region.columns + POINT_STAGGER;
  _Static_assert(QK_PATCH_POINTS * (QK_BLOCK_PATCHES * COLUMNS + POINT_STAGGER) <= QK_TILE, "the sums must fit");
  gemm_points(j, &region, sums_stride, scratch);
  const qk_tensor *bias = j->conv->bias;
  qk_widen_bias(j->isa, (qk_view){bias->data, bias->dtype, 0, 0, 1}, region.column, region.columns, scratch);
  for (size_t done = 0; done < region.rows;) done += finish_patches(j, &region, done, sums_stride, scratch);
}

bool qk_try_winograd(const qk_call *call, const qk_conv_job *conv) {
  qk_step *step = qk_step_of(call);
  size_t bytes = qk_winograd_bytes(call, conv);
  if (!bytes || bytes != step->state_bytes) return false;
  job j = {conv,
           step->isa,
           step->state,
           conv->group_channels,
           conv->gemm.columns,
           conv->gemm.batches,
           point_stride_of(conv),
           .patch_rows = patches_along(conv, QK_HEIGHT),
           .patch_columns = patches_along(conv, QK_WIDTH)};
  if (!step->state_ready) call->parallel(call, j.groups * j.outputs / QK_PANEL_WIDTH, derive_panel, &j);
  step->state_ready = true;

  j.patches = conv->geometry.images * j.patch_rows * j.patch_columns;
  j.patch_blocks = qk_ceil_div(j.patches, QK_BLOCK_PATCHES);
  j.column_blocks = qk_ceil_div(j.outputs, COLUMNS);
  /* The same number of blocks for every thread. */
  while (j.groups * j.patch_blocks * j.column_blocks % call->threads) {
    if (j.patches / (j.patch_blocks + 1) >= LEAST_PATCHES) j.patch_blocks++;
    else if (j.outputs / (j.column_blocks + 1) >= 2 * QK_PANEL_WIDTH) j.column_blocks++;
    else break;
  }
  call->parallel(call, j.groups * j.patch_blocks * j.column_blocks, run_block, &j);
  return !j.met_infinity;
}
