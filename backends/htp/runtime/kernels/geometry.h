/* A window that slides over a channel-last volume. Images and sequences are volumes with axes of size 1. */
#ifndef QK_GEOMETRY_H
#define QK_GEOMETRY_H

#include "step.h"

enum { QK_DEPTH, QK_HEIGHT, QK_WIDTH, QK_SPATIAL_AXES };

typedef struct qk_axis {
  ptrdiff_t input, output, taps, stride, dilation, pad_before, pad_after;
} qk_axis;

/* Parameters: images; channels; each axis, in the order of qk_axis. */
typedef struct qk_geometry {
  size_t images, channels, taps, pixels;
  qk_axis axes[QK_SPATIAL_AXES];
} qk_geometry;

void qk_read_geometry(qk_reader *reader, const qk_tensor *input, qk_geometry *geometry);

/* Whether it slides over an image or a sequence, and not a volume. */
bool qk_is_flat(const qk_geometry *geometry);

/* Whether it is 3 x 3 over an image, with no stride or dilation. */
bool qk_is_plain_3x3(const qk_geometry *geometry);

typedef struct qk_range {
  ptrdiff_t begin, end;
} qk_range;

/* The steps i, from 0 to `count`, for which 0 <= start + i * step < size. */
static inline qk_range qk_steps_inside(ptrdiff_t start, ptrdiff_t step, ptrdiff_t count, ptrdiff_t size) {
  qk_range inside = {0, count};
  if (start < 0) inside.begin = step == 1 ? -start : (step - 1 - start) / step;
  if (start + (count - 1) * step >= size)
    inside.end = start >= size ? 0 : step == 1 ? size - start : (size - start + step - 1) / step;
  return inside.begin < inside.end ? inside : (qk_range){0, 0};
}

/* The taps that fall inside the input or, with `padded`, inside its padding too. */
static inline qk_range qk_taps_inside(const qk_axis *axis, ptrdiff_t origin, bool padded) {
  if (!padded) return qk_steps_inside(origin, axis->dilation, axis->taps, axis->input);
  return qk_steps_inside(origin + axis->pad_before, axis->dilation, axis->taps,
                         axis->pad_before + axis->input + axis->pad_after);
}

/* Consecutive output pixels within one line of one image. */
typedef struct qk_line {
  ptrdiff_t image, count;
  ptrdiff_t origin[QK_SPATIAL_AXES]; /* Where the first one's window begins; it is negative in the padding. */
} qk_line;

/* The longest line that starts at a pixel and has at most `limit` pixels. */
qk_line qk_line_at(const qk_geometry *geometry, size_t pixel, size_t limit);

/* How many of the first pixel's taps a mean divides by. */
size_t qk_taps_counted(const qk_geometry *geometry, const qk_line *line, bool padded);

/* The offset of a place's first channel. */
static inline ptrdiff_t qk_offset_of(const qk_geometry *g, ptrdiff_t image, ptrdiff_t z, ptrdiff_t y, ptrdiff_t x) {
  return (((image * g->axes[QK_DEPTH].input + z) * g->axes[QK_HEIGHT].input + y) * g->axes[QK_WIDTH].input + x) *
         (ptrdiff_t)g->channels;
}

#endif
