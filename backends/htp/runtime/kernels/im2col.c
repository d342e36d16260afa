#include "im2col.h"

/* Adjacent elements of the input that fill adjacent columns of a row: part of a tap, or several taps of a line. */
typedef struct run {
  ptrdiff_t z, y, x, channel; /* Its start, from the window's origin. */
  ptrdiff_t length, spanned;  /* It reaches into this many more taps. */
  ptrdiff_t row, column;      /* Where it goes, for the first pixel of a line. */
} run;

static inline __attribute__((always_inline)) void put(const qk_im2col *m, const run *r, qk_range pixels,
                                                      qk_range columns, const qk_view *from) {
  const qk_region part = {0, (size_t)(r->row + pixels.begin), (size_t)(r->column + columns.begin),
                          (size_t)(pixels.end - pixels.begin), (size_t)(columns.end - columns.begin)};
  if (part.rows && part.columns) m->put(m->target, &part, from);
}

static void gather_run(const qk_im2col *m, const qk_line *line, const run *r, ptrdiff_t group_offset) {
  const qk_geometry *g = m->geometry;
  const qk_axis *width = &g->axes[QK_WIDTH];
  const ptrdiff_t channels = (ptrdiff_t)m->group_channels, spanned = r->spanned;
  const ptrdiff_t z = line->origin[QK_DEPTH] + r->z, y = line->origin[QK_HEIGHT] + r->y;
  const ptrdiff_t x = line->origin[QK_WIDTH] + r->x;
  const qk_range all = {0, r->length};
  if (z < 0 || z >= g->axes[QK_DEPTH].input || y < 0 || y >= g->axes[QK_HEIGHT].input)
    return put(m, r, (qk_range){0, line->count}, all, NULL);
  const qk_range whole = qk_steps_inside(x, width->stride, line->count, width->input - spanned);
  qk_view view = {m->x->data, m->x->dtype, 0, width->stride * (ptrdiff_t)g->channels, 1};
  if (whole.end) {
    view.offset = qk_offset_of(g, line->image, z, y, x + whole.begin * width->stride) + group_offset + r->channel;
    put(m, r, whole, all, &view);
  }
  /* The other pixels' runs reach into the padding. */
  for (ptrdiff_t pixel = whole.begin ? 0 : whole.end; pixel < line->count;
       pixel = pixel + 1 == whole.begin ? whole.end : pixel + 1) {
    const ptrdiff_t start = x + pixel * width->stride;
    const qk_range one = {pixel, pixel + 1}, taps = qk_steps_inside(start, 1, spanned + 1, width->input);
    qk_range inside = {0, 0};
    if (taps.end) {
      inside.begin = taps.begin ? taps.begin * channels - r->channel : 0;
      inside.end = taps.end > spanned ? r->length : taps.end * channels - r->channel;
      view.offset = qk_offset_of(g, line->image, z, y, start) + r->channel + inside.begin;
    }
    put(m, r, one, (qk_range){0, inside.begin}, NULL);
    put(m, r, one, inside, &view);
    put(m, r, one, (qk_range){inside.end, r->length}, NULL);
  }
}

void qk_gather_windows(const qk_im2col *m, const qk_region *region) {
  const qk_axis *axes = m->geometry->axes;
  const ptrdiff_t channels = (ptrdiff_t)m->group_channels, first = (ptrdiff_t)region->column,
                  end = first + (ptrdiff_t)region->columns;
  const bool taps_adjoin = m->group_channels == m->geometry->channels && axes[QK_WIDTH].dilation == 1;
  const ptrdiff_t tap = first / channels, plane = tap / axes[QK_WIDTH].taps;
  const ptrdiff_t first_z = plane / axes[QK_HEIGHT].taps, first_y = plane % axes[QK_HEIGHT].taps,
                  first_x = tap % axes[QK_WIDTH].taps, first_channel = first % channels;
  for (size_t row = 0; row < region->rows;) {
    const qk_line line = qk_line_at(m->geometry, region->row + row, region->rows - row);
    /* The taps are counted off, since Hexagon has no instruction to divide. */
    for (ptrdiff_t column = first, z = first_z, y = first_y, x = first_x; column < end;) {
      const ptrdiff_t taps = taps_adjoin ? axes[QK_WIDTH].taps - x : 1;
      run r = {.z = z * axes[QK_DEPTH].dilation,
               .y = y * axes[QK_HEIGHT].dilation,
               .x = x * axes[QK_WIDTH].dilation,
               .channel = column == first ? first_channel : 0,
               .spanned = taps - 1,
               .row = (ptrdiff_t)row,
               .column = column - first};
      r.length = taps * channels - r.channel;
      if (r.length > end - column) r.length = end - column, r.spanned = (r.channel + r.length - 1) / channels;
      gather_run(m, &line, &r, (ptrdiff_t)region->batch * channels);
      column += r.length;
      if ((x += taps) == axes[QK_WIDTH].taps) x = 0, y++;
      if (y == axes[QK_HEIGHT].taps) y = 0, z++;
    }
    row += (size_t)line.count;
  }
}
