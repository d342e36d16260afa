/* Convolution as a GEMM whose rows are gathered from the image a block at a time. */
#include "conv.h"

/* Adjacent elements of the input that fill adjacent columns of a row: part of a tap, or several taps of a line. */
typedef struct run {
  ptrdiff_t z, y, x, channel; /* Its start, from the window's origin. */
  ptrdiff_t length;
} run;

static void clear_rows(float *to, ptrdiff_t begin, ptrdiff_t end, ptrdiff_t length) {
  for (ptrdiff_t row = begin; row < end; row++) qk_fill(to + row * QK_BLOCK_PITCH, 0, (size_t)length * sizeof(float));
}

static void fetch_run(const qk_conv_job *j, const qk_line *line, run r, ptrdiff_t group_offset, float *to) {
  const qk_geometry *g = &j->geometry;
  const qk_axis *width = &g->axes[QK_WIDTH];
  const ptrdiff_t channels = (ptrdiff_t)j->group_channels, spanned = (r.channel + r.length - 1) / channels;
  const ptrdiff_t z = line->origin[QK_DEPTH] + r.z, y = line->origin[QK_HEIGHT] + r.y, x = line->origin[QK_WIDTH] + r.x;
  if (z < 0 || z >= g->axes[QK_DEPTH].input || y < 0 || y >= g->axes[QK_HEIGHT].input) {
    clear_rows(to, 0, line->count, r.length);
    return;
  }
  qk_range whole = qk_steps_inside(x, width->stride, line->count, width->input - spanned);
  if (whole.end) {
    ptrdiff_t offset = qk_offset_of(g, line->image, z, y, x + whole.begin * width->stride) + group_offset + r.channel;
    qk_view view = {j->x->data, j->x->dtype, offset, width->stride * (ptrdiff_t)g->channels, 1};
    j->gemm.isa->widen(to + whole.begin * QK_BLOCK_PITCH, QK_BLOCK_PITCH, &view, (size_t)(whole.end - whole.begin),
                       (size_t)r.length);
  }
  /* The other pixels' runs reach into the padding. */
  for (ptrdiff_t pixel = whole.begin ? 0 : whole.end; pixel < line->count;
       pixel = pixel + 1 == whole.begin ? whole.end : pixel + 1) {
    clear_rows(to, pixel, pixel + 1, r.length);
    ptrdiff_t start = x + pixel * width->stride;
    qk_range taps = qk_steps_inside(start, 1, spanned + 1, width->input);
    if (!taps.end) continue;
    ptrdiff_t begin = taps.begin ? taps.begin * channels - r.channel : 0;
    ptrdiff_t end = taps.end > spanned ? r.length : taps.end * channels - r.channel;
    qk_view view = {j->x->data, j->x->dtype, qk_offset_of(g, line->image, z, y, start) + r.channel + begin, 0, 1};
    j->gemm.isa->widen(to + pixel * QK_BLOCK_PITCH + begin, 0, &view, 1, (size_t)(end - begin));
  }
}

static void fetch_windows(const void *source, const qk_region *region, float *to) {
  const qk_conv_job *j = source;
  const qk_axis *axes = j->geometry.axes;
  const ptrdiff_t channels = (ptrdiff_t)j->group_channels, first = (ptrdiff_t)region->column,
                  end = first + (ptrdiff_t)region->columns;
  const bool taps_adjoin = j->gemm.batches == 1 && axes[QK_WIDTH].dilation == 1;
  for (size_t row = 0; row < region->rows;) {
    qk_line line = qk_line_at(&j->geometry, region->row + row, region->rows - row);
    /* Left to right, because widening may write past the end of a run. */
    for (ptrdiff_t column = first; column < end;) {
      ptrdiff_t tap = column / channels, x = tap % axes[QK_WIDTH].taps, plane = tap / axes[QK_WIDTH].taps;
      run r = {plane / axes[QK_HEIGHT].taps * axes[QK_DEPTH].dilation,
               plane % axes[QK_HEIGHT].taps * axes[QK_HEIGHT].dilation, x * axes[QK_WIDTH].dilation, column % channels,
               0};
      r.length = (taps_adjoin ? axes[QK_WIDTH].taps - x : 1) * channels - r.channel;
      if (r.length > end - column) r.length = end - column;
      fetch_run(j, &line, r, (ptrdiff_t)region->batch * channels, to + row * QK_BLOCK_PITCH + (column - first));
      column += r.length;
    }
    row += (size_t)line.count;
  }
}

static void run_region(const void *context, const qk_region *region, qk_scratch *scratch) {
  const qk_conv_job *j = context;
  size_t group = region->batch, outputs = j->gemm.columns, pitch = qk_round_up(region->columns, QK_PANEL_WIDTH);
  size_t matrix_bytes = j->panels->count / j->gemm.batches * qk_element_size(j->panels->dtype);
  qk_view bias = {j->bias->data, j->bias->dtype, (ptrdiff_t)(group * outputs), 0, 1};
  qk_weights weights = {(const char *)j->panels->data + group * matrix_bytes, j->panels->dtype, bias};
  qk_region placed = {0, region->row, group * outputs + region->column, region->rows, region->columns};
  qk_destination to = {&j->epilogue, placed, qk_dense_view(j->out, &j->epilogue.space, &placed)};
  qk_gemm_region(&j->gemm, &weights, region, scratch->tile, pitch, &to, scratch);
}

static bool read_job(const qk_call *call, qk_conv_job *j) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return false;
  j->x = &call->inputs[0], j->panels = &call->inputs[1], j->bias = &call->inputs[2], j->out = call->outputs;
  qk_read_epilogue(&reader, call, j->out, &j->epilogue);
  qk_read_geometry(&reader, j->x, &j->geometry);
  size_t groups = (size_t)qk_read_between(&reader, 1, QK_SIZE_LIMIT), outputs = j->epilogue.space.columns;
  j->group_channels = j->geometry.channels / groups;
  size_t k = qk_times(&reader, j->geometry.taps, j->group_channels);
  j->gemm = (qk_gemm){j->epilogue.isa, groups, j->geometry.pixels, outputs / groups, k, fetch_windows, j};
  size_t packed = qk_times(&reader, groups, qk_packed_count(&reader, k, outputs / groups));
  return reader.ok && j->epilogue.space.batches == 1 && j->epilogue.space.rows == j->geometry.pixels &&
         outputs % groups == 0 && j->geometry.channels % groups == 0 && qk_is_real(j->panels->dtype) &&
         j->panels->count == packed && qk_is_bias(j->bias, outputs);
}

qk_status qk_conv(const qk_call *call) {
  qk_conv_job j;
  if (!read_job(call, &j)) return QK_INVALID;
  if (!qk_try_winograd(call, &j)) qk_for_each_region(call, &j.gemm, run_region, &j);
  return QK_OK;
}

size_t qk_conv_state_bytes(const qk_call *call) {
  qk_conv_job j;
  return read_job(call, &j) ? qk_winograd_bytes(call, &j) : 0;
}
