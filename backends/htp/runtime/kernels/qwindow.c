/* qwindow: integer pooling and depthwise convolution. Inputs: x; optional int16 weights [taps, channels]; the scales.
 * Parameters: the geometry; the mode; x's zero point; a requantization. */
#include "geometry.h"
#include "requantization.h"

enum { MAX_CHANNELS = 256, TILE = 4096 };
_Static_assert(QK_MAX_INTEGER_TAPS * MAX_CHANNELS * sizeof(int32_t) <= sizeof((qk_integer_scratch *)0)->weights &&
                   MAX_CHANNELS * sizeof(int16_t) <= sizeof((qk_integer_scratch *)0)->padding,
               "a tile must fit");

typedef struct job {
  const qk_integer_isa *isa;
  qk_geometry geometry;
  uint32_t mode;
  int32_t zero;
  qk_requantization requantization;
  const qk_tensor *x, *weights, *out;
  size_t tile_channels, band_pixels;
} job;

/* A thread's view of some channels. */
typedef struct worker {
  const job *job;
  qk_integer_scratch *scratch;
  size_t channel;
  qk_integer_sweep sweep;
  qk_integer_tap taps[QK_MAX_INTEGER_TAPS];
} worker;

/* A mean is scaled for a whole window, so one with fewer taps is scaled up. */
static void finish(const worker *w, const qk_line *line, size_t pixel) {
  const job *j = w->job;
  qk_requantization requantization = qk_requantization_at(j->requantization, w->channel);
  int32_t multiplier;
  if (j->mode == QK_WINDOW_MEAN || j->mode == QK_WINDOW_MEAN_WITH_PADDING) {
    const size_t counted = qk_taps_counted(&j->geometry, line, j->mode == QK_WINDOW_MEAN_WITH_PADDING);
    multiplier = *requantization.multipliers;
    if (counted != j->geometry.taps)
      multiplier = (int32_t)(multiplier * (int64_t)j->geometry.taps / (int64_t)qk_max(counted, 1));
    requantization.multipliers = &multiplier;
  }
  const size_t channels = j->geometry.channels;
  const qk_view out = {j->out->data, j->out->dtype, (ptrdiff_t)(pixel * channels + w->channel), (ptrdiff_t)channels, 1};
  j->isa->requantize(&requantization, w->sweep.sums, w->sweep.pitch, &out, (size_t)line->count, w->sweep.channels);
}

/* Sums pixels of a line whose windows all have the same taps inside the input. */
static void sweep_pixels(worker *w, const qk_line *line, int32_t *sums) {
  const job *j = w->job;
  const qk_axis *axes = j->geometry.axes;
  const ptrdiff_t size = (ptrdiff_t)qk_element_size(j->x->dtype), pixel_bytes = (ptrdiff_t)j->geometry.channels * size;
  const char *input = (const char *)j->x->data + (ptrdiff_t)w->channel * size, *end = qk_end_of(j->x);
  const qk_integer_tap padding = {w->scratch->padding, 0, w->scratch->padding + sizeof w->scratch->padding};
  qk_integer_sweep sweep = w->sweep;
  sweep.pixels = (size_t)line->count, sweep.sums = sums;
  size_t count = 0;
  for (ptrdiff_t k = 0, z = line->origin[QK_DEPTH]; k < axes[QK_DEPTH].taps; k++, z += axes[QK_DEPTH].dilation) {
    for (ptrdiff_t r = 0, y = line->origin[QK_HEIGHT]; r < axes[QK_HEIGHT].taps; r++, y += axes[QK_HEIGHT].dilation) {
      const bool inside = z >= 0 && z < axes[QK_DEPTH].input && y >= 0 && y < axes[QK_HEIGHT].input;
      const size_t width = inside ? (size_t)axes[QK_WIDTH].input : 0;
      const char *row = input + (width ? qk_offset_of(&j->geometry, line->image, z, y, 0) * size : 0);
      for (ptrdiff_t c = 0, x = line->origin[QK_WIDTH]; c < axes[QK_WIDTH].taps; c++, x += axes[QK_WIDTH].dilation) {
        if (count == QK_MAX_INTEGER_TAPS) {
          sweep.tap_count = count, count = 0;
          j->isa->sweep(&sweep);
          sweep.resumes = true;
        }
        w->taps[count++] = (size_t)x < width
                               ? (qk_integer_tap){row + x * pixel_bytes, axes[QK_WIDTH].stride * pixel_bytes, end}
                               : padding;
      }
    }
  }
  sweep.tap_count = count;
  j->isa->sweep(&sweep);
}

static void run_line(worker *w, const qk_line *line, size_t first_pixel) {
  const qk_axis *width = &w->job->geometry.axes[QK_WIDTH];
  const bool is_mean = w->job->mode == QK_WINDOW_MEAN || w->job->mode == QK_WINDOW_MEAN_WITH_PADDING;
  const qk_range whole = qk_steps_inside(line->origin[QK_WIDTH], width->stride, line->count,
                                         width->input - (width->taps - 1) * width->dilation);
  qk_line part = *line;
  for (ptrdiff_t pixel = 0; pixel < line->count; pixel += part.count) {
    part.count = whole.end && pixel == whole.begin ? whole.end - whole.begin : 1;
    sweep_pixels(w, &part, w->sweep.sums + (is_mean ? 0 : (size_t)pixel * w->sweep.pitch));
    if (is_mean) finish(w, &part, first_pixel + (size_t)pixel);
    part.origin[QK_WIDTH] += part.count * width->stride;
  }
  if (!is_mean) finish(w, line, first_pixel);
}

static void run_band(void *context, size_t task, void *memory) {
  const job *j = context;
  const size_t channel_tiles = qk_ceil_div(j->geometry.channels, j->tile_channels);
  const size_t first = task / channel_tiles * j->band_pixels, end = qk_min(first + j->band_pixels, j->geometry.pixels);
  const int32_t lowest = qk_lowest_of(j->x->dtype);
  worker w;
  w.job = j, w.scratch = &((qk_scratch *)memory)->integers, w.channel = task % channel_tiles * j->tile_channels;
  const size_t channels = qk_min(j->tile_channels, j->geometry.channels - w.channel);
  w.sweep = (qk_integer_sweep){j->mode,
                               j->x->dtype,
                               .channels = channels,
                               .taps = w.taps,
                               w.scratch->weights,
                               .sums = w.scratch->sums,
                               qk_round_up(channels, j->isa->lanes)};
  if (j->mode == QK_WINDOW_WEIGHTED) {
    const qk_view weights = {j->weights->data, QK_INT16, (ptrdiff_t)w.channel, (ptrdiff_t)j->geometry.channels, 1};
    j->isa->widen(w.scratch->weights, w.sweep.pitch, &weights, qk_end_of(j->weights), j->geometry.taps, channels);
  } else {
    w.sweep.start = j->mode == QK_WINDOW_MAX ? lowest : (int32_t)((uint32_t)-j->zero * (uint32_t)j->geometry.taps);
  }
  qk_fill_padding(j->isa, j->x->dtype, j->mode == QK_WINDOW_MAX ? lowest : j->zero, w.scratch);
  for (size_t pixel = first; pixel < end;) {
    const qk_line line = qk_line_at(&j->geometry, pixel, qk_min(end - pixel, TILE / w.sweep.pitch));
    run_line(&w, &line, pixel);
    pixel += (size_t)line.count;
  }
}

qk_status qk_qwindow(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return QK_INVALID;
  job j = {qk_step_of(call)->integers, .x = &call->inputs[0], &call->inputs[1], call->outputs};
  qk_read_geometry(&reader, j.x, &j.geometry);
  const size_t channels = j.geometry.channels, taps = j.geometry.taps, pixels = j.geometry.pixels;
  j.mode = (uint32_t)qk_read_between(&reader, QK_WINDOW_WEIGHTED, QK_WINDOW_MEAN_WITH_PADDING);
  j.zero = qk_read_element(&reader, j.x->dtype);
  j.requantization =
      qk_read_requantization(&reader, &call->inputs[2], qk_round_up(channels, QK_INTEGER_PANEL), 0, j.out->dtype);
  if (j.mode != QK_WINDOW_WEIGHTED) qk_expect(&reader, !j.requantization.per_column && taps <= QK_MAX_INTEGER_WINDOW);
  else
    qk_expect(&reader, taps <= QK_MAX_INTEGER_TAPS && qk_holds(j.weights, QK_INT16, qk_times(&reader, taps, channels)));
  if (!qk_expect(&reader, j.out->count == qk_times(&reader, pixels, channels))) return QK_INVALID;
  if (!j.out->count) return QK_OK;

  j.tile_channels = qk_round_up(qk_ceil_div(channels, qk_ceil_div(channels, MAX_CHANNELS)), QK_INTEGER_PANEL);
  const size_t channel_tiles = qk_ceil_div(channels, j.tile_channels), width = (size_t)j.geometry.axes[QK_WIDTH].output;
  j.band_pixels = qk_items_per_task(call, pixels * channel_tiles, j.tile_channels * (qk_min(taps, TILE) + 4) / 8);
  if (j.band_pixels > width) j.band_pixels = qk_round_up(j.band_pixels, width);
  call->parallel(call, qk_ceil_div(pixels, j.band_pixels) * channel_tiles, run_band, &j);
  return QK_OK;
}
