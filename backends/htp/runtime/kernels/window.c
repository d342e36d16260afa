/* window: pooling, and convolution that is depthwise or in small groups. Inputs: x; optional weights [taps, group,
 * channels]; an optional bias; the epilogue's. Parameters: the epilogue, over (pixels, channels); the geometry; the
 * mode. */
#include "geometry.h"
#include "gemm.h"

enum { TILE = 16384, MAX_TAPS = 128, MAX_CHANNELS = 384 };

typedef struct job {
  qk_epilogue epilogue;
  qk_geometry geometry;
  uint32_t mode, group;
  size_t terms; /* Of each result: taps times the group. */
  const qk_tensor *x, *weights, *bias, *out;
  size_t tile_pixels, tile_channels, channel_tiles, tile_count, tiles_per_task;
} job;

/* A thread's view of one tile. */
typedef struct worker {
  const job *job;
  qk_scratch *scratch;
  size_t channel, channels, pitch;
  size_t first_widened; /* The first of the MAX_TAPS taps whose weights are in scratch memory. */
  qk_tap taps[MAX_TAPS];
} worker;

static bool is_mean(uint32_t mode) { return mode == QK_WINDOW_MEAN || mode == QK_WINDOW_MEAN_WITH_PADDING; }

static void widen_weights(worker *w, size_t first_tap) {
  const job *j = w->job;
  ptrdiff_t channels = (ptrdiff_t)j->geometry.channels;
  qk_view view = {j->weights->data, j->weights->dtype, (ptrdiff_t)first_tap * channels + (ptrdiff_t)w->channel,
                  channels, 1};
  j->epilogue.isa->widen(w->scratch->a, w->pitch, &view, qk_min(MAX_TAPS, j->terms - first_tap), w->channels);
  w->first_widened = first_tap;
}

/* Lists a tap, after folding in those listed so far if there is no room for it or for its weights. */
static inline void add_tap(worker *w, qk_sweep *sweep, size_t term, ptrdiff_t offset, uint32_t member) {
  bool needs_weights = qk_has_weights(w->job->mode) && term - w->first_widened >= MAX_TAPS;
  if (sweep->tap_count == MAX_TAPS || needs_weights) {
    w->job->epilogue.isa->sweep(sweep);
    sweep->tap_count = 0, sweep->start = sweep->out, sweep->start_pitch = w->pitch;
    if (needs_weights) widen_weights(w, term);
  }
  w->taps[sweep->tap_count++] =
      (qk_tap){offset, w->scratch->a + (term - w->first_widened) % MAX_TAPS * w->pitch, member};
}

/* Computes pixels of a line whose windows all have the same taps inside the input. */
static void sweep_pixels(worker *w, const qk_line *line, const qk_range *inside, float *out) {
  const job *j = w->job;
  const qk_axis *axes = j->geometry.axes;
  qk_view input = {j->x->data, j->x->dtype, (ptrdiff_t)w->channel,
                   axes[QK_WIDTH].stride * (ptrdiff_t)j->geometry.channels, 1};
  qk_sweep sweep = {j->mode, j->group, (size_t)line->count, w->channels, 0, w->taps, input, w->scratch->bias, 0,
                    out,     w->pitch};
  for (ptrdiff_t z = inside[QK_DEPTH].begin; z < inside[QK_DEPTH].end; z++) {
    for (ptrdiff_t y = inside[QK_HEIGHT].begin; y < inside[QK_HEIGHT].end; y++) {
      ptrdiff_t x = inside[QK_WIDTH].begin;
      ptrdiff_t offset = qk_offset_of(&j->geometry, line->image, line->origin[QK_DEPTH] + z * axes[QK_DEPTH].dilation,
                                      line->origin[QK_HEIGHT] + y * axes[QK_HEIGHT].dilation,
                                      line->origin[QK_WIDTH] + x * axes[QK_WIDTH].dilation);
      size_t term = (size_t)((z * axes[QK_HEIGHT].taps + y) * axes[QK_WIDTH].taps + x) * j->group;
      for (; x < inside[QK_WIDTH].end; x++, offset += axes[QK_WIDTH].dilation * (ptrdiff_t)j->geometry.channels)
        for (uint32_t member = 0; member < j->group; member++) add_tap(w, &sweep, term++, offset, member);
    }
  }
  j->epilogue.isa->sweep(&sweep);
}

static void divide_by_count(const worker *w, const qk_line *line, float *out) {
  const float count = (float)qk_taps_counted(&w->job->geometry, line, w->job->mode == QK_WINDOW_MEAN_WITH_PADDING);
  for (size_t i = 0; count && i < (size_t)line->count * w->pitch; i++) out[i] /= count;
}

static void run_line(worker *w, qk_line line, float *out) {
  const qk_axis *axes = w->job->geometry.axes, *width = &axes[QK_WIDTH];
  qk_range whole = qk_steps_inside(line.origin[QK_WIDTH], width->stride, line.count,
                                   width->input - (width->taps - 1) * width->dilation);
  qk_range inside[QK_SPATIAL_AXES];
  for (ptrdiff_t pixel = 0, count = line.count; pixel < count; pixel += line.count) {
    line.count = whole.end && pixel == whole.begin ? whole.end - whole.begin : 1;
    for (size_t i = 0; i < QK_SPATIAL_AXES; i++) inside[i] = qk_taps_inside(&axes[i], line.origin[i], false);
    sweep_pixels(w, &line, inside, out);
    if (is_mean(w->job->mode)) divide_by_count(w, &line, out);
    line.origin[QK_WIDTH] += line.count * width->stride;
    out += (size_t)line.count * w->pitch;
  }
}

static void convolve_line(const worker *w, const qk_line *line, float *out) {
  const job *j = w->job;
  const qk_axis *height = &j->geometry.axes[QK_HEIGHT], *width = &j->geometry.axes[QK_WIDTH];
  const qk_range lines = qk_taps_inside(height, line->origin[QK_HEIGHT], false);
  const ptrdiff_t channels = (ptrdiff_t)j->geometry.channels;
  const ptrdiff_t y = lines.end ? line->origin[QK_HEIGHT] + lines.begin * height->dilation : 0;
  j->epilogue.isa->convolve_line(&(qk_depthwise){
      .taps = (size_t)width->taps,
      .stride = (size_t)width->stride,
      .pixels = (size_t)line->count,
      .channels = w->channels,
      .lines = (size_t)(lines.end - lines.begin),
      .input = (const uint16_t *)j->x->data + qk_offset_of(&j->geometry, line->image, 0, y, 0) + w->channel,
      .pixel_stride = channels,
      .line_stride = height->dilation * width->input * channels,
      .width = width->input,
      .origin = line->origin[QK_WIDTH],
      .weights = w->scratch->a + (size_t)(lines.begin * width->taps) * w->pitch,
      .bias = w->scratch->bias,
      .out = out,
      .pitch = w->pitch,
  });
}

static bool is_usual_depthwise(const job *j) {
  const qk_axis *width = &j->geometry.axes[QK_WIDTH];
  return j->mode == QK_WINDOW_WEIGHTED && j->x->dtype == QK_FLOAT16 && j->x->count && j->terms <= MAX_TAPS &&
         qk_is_flat(&j->geometry) && width->dilation == 1 && qk_has_depthwise_loop(width->taps, width->stride);
}

static void run_tile(const job *j, const qk_region *region, qk_scratch *scratch) {
  worker w;
  w.job = j, w.scratch = scratch, w.channel = region->column, w.channels = region->columns, w.first_widened = 0;
  w.pitch = qk_round_up(w.channels, QK_MAX_LANES);
  qk_widen_bias(j->epilogue.isa, (qk_view){j->bias->data, j->bias->dtype, 0, 0, 1}, w.channel, w.channels, scratch);
  for (size_t i = 0; j->mode == QK_WINDOW_MAX && i < w.pitch; i++) scratch->bias[i] = -QK_INFINITY;
  if (qk_has_weights(j->mode)) widen_weights(&w, 0);
  const bool is_depthwise = w.channels >= QK_MAX_LANES && is_usual_depthwise(j);
  /* Lines are finished while they are in the first-level cache. */
  enum { WORTH_FINISHING = 1024 };
  qk_region part = {0, region->row, region->column, 0, region->columns};
  for (size_t left = region->rows; left;) {
    const qk_line line = qk_line_at(&j->geometry, part.row + part.rows, left);
    float *out = scratch->tile + part.rows * w.pitch;
    is_depthwise ? convolve_line(&w, &line, out) : run_line(&w, line, out);
    part.rows += (size_t)line.count, left -= (size_t)line.count;
    if (left && part.rows * w.pitch < WORTH_FINISHING) continue;
    qk_run_epilogue(&j->epilogue, &part, scratch->tile, w.pitch, qk_dense_view(j->out, &j->epilogue.space, &part),
                    scratch);
    part.row += part.rows, part.rows = 0;
  }
}

static void run_tiles(void *context, size_t task, void *scratch) {
  const job *j = context;
  for (size_t i = task * j->tiles_per_task; i < qk_min((task + 1) * j->tiles_per_task, j->tile_count); i++) {
    qk_region region = {.row = i / j->channel_tiles * j->tile_pixels,
                        .column = i % j->channel_tiles * j->tile_channels};
    region.rows = qk_min(j->tile_pixels, j->geometry.pixels - region.row);
    region.columns = qk_min(j->tile_channels, j->geometry.channels - region.column);
    run_tile(j, &region, scratch);
  }
}

qk_status qk_window(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return QK_INVALID;
  job j;
  j.x = &call->inputs[0], j.weights = &call->inputs[1], j.bias = &call->inputs[2], j.out = call->outputs;
  qk_read_epilogue(&reader, call, j.out, &j.epilogue);
  qk_read_geometry(&reader, j.x, &j.geometry);
  j.mode = (uint32_t)qk_read_between(&reader, QK_WINDOW_WEIGHTED, QK_WINDOW_GROUPED);
  const size_t channels = j.geometry.channels, per_member = qk_times(&reader, j.geometry.taps, channels);
  j.group = 1;
  if (j.mode == QK_WINDOW_GROUPED) {
    while (j.group < QK_PANEL_WIDTH && j.group * per_member < j.weights->count) j.group *= 2;
    qk_expect(&reader, channels % QK_PANEL_WIDTH == 0);
  }
  j.terms = qk_times(&reader, j.geometry.taps, j.group);
  if (qk_has_weights(j.mode))
    qk_expect(&reader, qk_is_real(j.weights->dtype) && j.weights->count == qk_times(&reader, j.terms, channels));
  const qk_space *space = &j.epilogue.space;
  if (!reader.ok || !qk_is_real(j.x->dtype) || space->batches != 1 || space->rows != j.geometry.pixels ||
      space->columns != channels || !qk_is_bias(j.bias, channels))
    return QK_INVALID;
  if (!space->count) return QK_OK;

  j.tile_channels = qk_round_up(qk_ceil_div(channels, qk_ceil_div(channels, MAX_CHANNELS)), 32);
  j.channel_tiles = qk_ceil_div(channels, j.tile_channels);
  j.tile_pixels = qk_min(space->rows, TILE / j.tile_channels);
  const size_t line = (size_t)j.geometry.axes[QK_WIDTH].output;
  if (j.tile_pixels > line) j.tile_pixels -= j.tile_pixels % line;
  j.tile_count = qk_ceil_div(space->rows, j.tile_pixels) * j.channel_tiles;
  j.tiles_per_task =
      qk_items_per_task(call, j.tile_count, j.tile_pixels * j.tile_channels * qk_min(j.terms + 4, TILE) / 8);
  call->parallel(call, qk_ceil_div(j.tile_count, j.tiles_per_task), run_tiles, &j);
  return QK_OK;
}
