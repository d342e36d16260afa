/* qpack: lays 8-bit matrices out in integer panels, less 128 if they are unsigned. Input: the matrices. Outputs: the
 * panels; each column's sum. Parameters: a space (matrices, K, columns); the strides. */
#include "qgemm.h"

typedef struct job {
  qk_space space;
  qk_strided from;
  const qk_tensor *panels, *sums;
  size_t panel_bytes, panels_per_matrix, count, panels_per_task;
} job;

static void pack_panel(int8_t *restrict to, int32_t *restrict sums, qk_view from, size_t rows, size_t columns) {
  const uint32_t flip = from.dtype == QK_UINT8 ? 0x80808080 : 0;
  const uint8_t *first = (const uint8_t *)from.data + from.offset;
  const ptrdiff_t down = from.row_stride, across = from.column_stride;
  size_t k = 0;
  for (uint32_t *quads = (uint32_t *)to; k + 4 <= rows; k += 4, quads += QK_INTEGER_PANEL) {
    const uint8_t *row = first + (ptrdiff_t)k * down;
#define EACH_COLUMN(step, below)                                                                                       \
  for (ptrdiff_t i = 0; i < (ptrdiff_t)columns; i++) {                                                                 \
    const uint8_t *at = row + i * (step);                                                                              \
    quads[i] =                                                                                                         \
        (at[0] | (uint32_t)at[below] << 8 | (uint32_t)at[2 * (below)] << 16 | (uint32_t)at[3 * (below)] << 24) ^ flip; \
  }
    if (across == 1) EACH_COLUMN(1, down)
    else if (down == 1) EACH_COLUMN(across, 1)
    else EACH_COLUMN(across, down)
#undef EACH_COLUMN
  }
  for (; k < rows; k++)
    for (size_t i = 0; i < columns; i++)
      to[(k / 4 * QK_INTEGER_PANEL + i) * 4 + k % 4] =
          (int8_t)(first[(ptrdiff_t)k * down + (ptrdiff_t)i * across] ^ flip);
  for (const uint32_t *quads = (const uint32_t *)to, *end = quads + qk_ceil_div(rows, 4) * QK_INTEGER_PANEL;
       quads < end; quads += QK_INTEGER_PANEL) {
    for (size_t i = 0; i < QK_INTEGER_PANEL; i++) {
      const uint32_t biased = quads[i] ^ 0x80808080, pairs = (biased & 0x00ff00ff) + (biased >> 8 & 0x00ff00ff);
      sums[i] += (int32_t)((pairs & 0xffff) + (pairs >> 16)) - 4 * 128;
    }
  }
}

static void pack_panels(void *context, size_t task, void *scratch) {
  (void)scratch;
  const job *j = context;
  for (size_t i = task * j->panels_per_task; i < qk_min((task + 1) * j->panels_per_task, j->count); i++) {
    const size_t column = i % j->panels_per_matrix * QK_INTEGER_PANEL;
    int8_t *panel = (int8_t *)j->panels->data + i * j->panel_bytes;
    int32_t *sums = (int32_t *)j->sums->data + i * QK_INTEGER_PANEL;
    qk_fill(sums, 0, QK_INTEGER_PANEL * sizeof *sums);
    if (!j->panel_bytes) continue;
    qk_fill(panel, 0, j->panel_bytes);
    pack_panel(panel, sums, qk_view_at(&j->from, &j->space, i / j->panels_per_matrix, 0, column), j->space.rows,
               qk_min(j->space.columns - column, QK_INTEGER_PANEL));
  }
}

qk_status qk_qpack(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 1, 2);
  if (!reader.ok) return QK_INVALID;
  job j = {.panels = &call->outputs[0], .sums = &call->outputs[1]};
  qk_read_space(&reader, &j.space);
  qk_read_strided(&reader, &j.space, call->inputs, &j.from);
  j.panel_bytes = qk_integer_panel_bytes(&reader, j.space.rows, false);
  j.panels_per_matrix = qk_ceil_div(j.space.columns, QK_INTEGER_PANEL);
  j.count = qk_times(&reader, j.space.batches, j.panels_per_matrix);
  qk_expect(&reader, qk_holds(j.panels, QK_INT8, qk_times(&reader, j.count, j.panel_bytes)));
  qk_expect(&reader, qk_holds(j.sums, QK_INT32, qk_times(&reader, j.count, QK_INTEGER_PANEL)));
  qk_expect(&reader, (uintptr_t)j.panels->data % sizeof(uint32_t) == 0 && j.space.rows <= QK_MAX_INTEGER_K);
  if (!reader.ok || (j.from.dtype != QK_INT8 && j.from.dtype != QK_UINT8)) return QK_INVALID;
  j.panels_per_task = qk_items_per_task(call, j.count, j.panel_bytes / 2);
  call->parallel(call, qk_ceil_div(j.count, j.panels_per_task), pack_panels, &j);
  return QK_OK;
}
