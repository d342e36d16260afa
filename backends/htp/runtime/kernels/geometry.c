#include "geometry.h"

static ptrdiff_t read_at_least(qk_reader *reader, int64_t lowest) {
  return (ptrdiff_t)qk_read_between(reader, lowest, QK_SIZE_LIMIT);
}

void qk_read_geometry(qk_reader *reader, const qk_tensor *input, qk_geometry *geometry) {
  geometry->pixels = geometry->images = qk_read_size(reader);
  geometry->channels = qk_read_size(reader);
  geometry->taps = 1;
  size_t count = qk_times(reader, geometry->images, geometry->channels);
  for (qk_axis *axis = geometry->axes; axis < geometry->axes + QK_SPATIAL_AXES; axis++) {
    axis->input = read_at_least(reader, 0);
    axis->output = read_at_least(reader, 0);
    axis->taps = read_at_least(reader, 1);
    axis->stride = read_at_least(reader, 1);
    axis->dilation = read_at_least(reader, 1);
    axis->pad_before = read_at_least(reader, 0);
    axis->pad_after = read_at_least(reader, 0);
    /* These bound every coordinate that a window can reach, in channels too. */
    qk_times(reader, qk_times(reader, (size_t)axis->output + 1, (size_t)axis->stride), geometry->channels + 1);
    qk_times(reader, (size_t)axis->taps, (size_t)axis->dilation);
    count = qk_times(reader, count, (size_t)axis->input);
    geometry->pixels = qk_times(reader, geometry->pixels, (size_t)axis->output);
    geometry->taps = qk_times(reader, geometry->taps, (size_t)axis->taps);
  }
  qk_expect(reader, input->count == count);
}

qk_line qk_line_at(const qk_geometry *geometry, size_t pixel, size_t limit) {
  qk_line line;
  for (size_t i = QK_SPATIAL_AXES; i-- > 0;) {
    const qk_axis *axis = &geometry->axes[i];
    const size_t outer = pixel < (size_t)axis->output ? 0 : pixel / (size_t)axis->output;
    const size_t position = pixel - outer * (size_t)axis->output;
    if (i == QK_WIDTH) line.count = (ptrdiff_t)qk_min(limit, (size_t)axis->output - position);
    line.origin[i] = (ptrdiff_t)position * axis->stride - axis->pad_before;
    pixel = outer;
  }
  line.image = (ptrdiff_t)pixel;
  return line;
}

size_t qk_taps_counted(const qk_geometry *geometry, const qk_line *line, bool padded) {
  size_t count = 1;
  for (size_t i = 0; i < QK_SPATIAL_AXES; i++) {
    const qk_range inside = qk_taps_inside(&geometry->axes[i], line->origin[i], padded);
    count *= (size_t)(inside.end - inside.begin);
  }
  return count;
}

static bool has_taps(const qk_axis *axis, ptrdiff_t taps) {
  return axis->taps == taps && axis->stride == 1 && axis->dilation == 1;
}

bool qk_is_flat(const qk_geometry *geometry) {
  const qk_axis *depth = &geometry->axes[QK_DEPTH];
  return has_taps(depth, 1) && depth->input == 1 && depth->output == 1 && depth->pad_before == 0;
}

bool qk_is_plain_3x3(const qk_geometry *geometry) {
  return qk_is_flat(geometry) && has_taps(&geometry->axes[QK_HEIGHT], 3) && has_taps(&geometry->axes[QK_WIDTH], 3);
}
