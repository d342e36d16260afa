/* regions: a small image of each box, whose cells hold the mean of bilinear samples or the largest pixel.
 * Inputs: a float32 NHWC image; float32 boxes, as (x1, y1, x2, y2) in its pixels; each box's batch index.
 * Parameters: whether to take the largest; whether pixels' centres are at halves; the samples down and across a cell,
 * where 0 means one for each pixel; the most that 0 may mean. */
#include "step.h"

typedef struct job {
  const qk_tensor *x, *boxes, *sources, *out;
  bool largest, aligned;
  size_t samples[2], most_samples;
} job;

/* The samples of one cell, along one axis. */
typedef struct samples {
  float start, step;
  size_t count, size;
} samples;

static samples samples_of(const job *j, const float *box, size_t axis, size_t cell) {
  float start = box[1 - axis] - (j->aligned ? 0.5f : 0), extent = box[3 - axis] - box[1 - axis];
  float length = (!j->aligned && extent < 1 ? 1 : extent) / (float)j->out->shape[1 + axis];
  size_t count = j->samples[axis];
  if (!count && length > 0) {
    count = length < (float)j->most_samples ? (size_t)length : j->most_samples;
    count += count < j->most_samples && (float)count < length;
  }
  return (samples){start + length * (float)cell, length / (float)count, count, j->x->shape[1 + axis]};
}

/* The two pixels around a sample, and their weights. False: the sample is outside the image. */
static bool locate(const samples *s, size_t i, size_t pixels[2], float weights[2]) {
  float at = s->start + s->step * ((float)i + 0.5f);
  if (!(at >= -1 && at <= (float)s->size)) return false;
  if (at < 0) at = 0;
  pixels[0] = qk_min((size_t)at, s->size - 1), pixels[1] = qk_min(pixels[0] + 1, s->size - 1);
  weights[1] = at - (float)pixels[0], weights[0] = 1 - weights[1];
  return true;
}

static void average_cell(const job *j, const float *image, const float *box, size_t row, size_t column, float *cell) {
  const samples down = samples_of(j, box, 0, row), across = samples_of(j, box, 1, column);
  const size_t channels = j->x->shape[3];
  size_t rows[2], columns[2];
  float row_weights[2], column_weights[2];
  for (size_t y = 0; y < down.count; y++) {
    if (!locate(&down, y, rows, row_weights)) continue;
    for (size_t x = 0; x < across.count; x++) {
      if (!locate(&across, x, columns, column_weights)) continue;
      for (size_t corner = 0; corner < 4; corner++) {
        const float *pixel = image + (rows[corner / 2] * across.size + columns[corner % 2]) * channels;
        float weight = row_weights[corner / 2] * column_weights[corner % 2] / (float)down.count / (float)across.count;
        for (size_t c = 0; c < channels; c++) cell[c] += weight * pixel[c];
      }
    }
  }
}

static int64_t clamp(int64_t value, int64_t lowest, int64_t highest) {
  return value < lowest ? lowest : value > highest ? highest : value;
}

static int64_t nearest_pixel(float at) {
  enum { FARTHEST = 1 << 24 };
  return clamp(qk_integer_from_float(at + (at < 0 ? -0.5f : 0.5f), QK_INT32), -FARTHEST, FARTHEST);
}

/* The first pixel of a cell along an axis, and the one past its last. */
static void pixels_of(const job *j, const float *box, size_t axis, size_t cell, size_t range[2]) {
  const int64_t cells = (int64_t)j->out->shape[1 + axis], size = (int64_t)j->x->shape[1 + axis];
  const int64_t start = nearest_pixel(box[1 - axis]),
                extent = clamp(nearest_pixel(box[3 - axis]) - start + 1, 1, INT32_MAX);
  range[0] = (size_t)clamp(start + extent * (int64_t)cell / cells, 0, size);
  range[1] = (size_t)clamp(start + (extent * ((int64_t)cell + 1) + cells - 1) / cells, 0, size);
}

static void pool_cell(const job *j, const float *image, const float *box, size_t row, size_t column, float *cell) {
  const size_t channels = j->x->shape[3];
  size_t rows[2], columns[2];
  pixels_of(j, box, 0, row, rows);
  pixels_of(j, box, 1, column, columns);
  for (size_t y = rows[0]; y < rows[1]; y++) {
    for (size_t x = columns[0]; x < columns[1]; x++) {
      const float *pixel = image + (y * j->x->shape[2] + x) * channels;
      bool first = y == rows[0] && x == columns[0];
      for (size_t c = 0; c < channels; c++) cell[c] = first ? pixel[c] : qk_fold_floats(QK_FOLD_MAX, cell[c], pixel[c]);
    }
  }
}

static void fill_region(void *context, size_t region, void *scratch) {
  (void)scratch;
  const job *j = context;
  const size_t *shape = j->out->shape, size = j->out->count / shape[0];
  size_t source;
  if (!qk_get_index(j->sources, region, j->x->shape[0], &source)) return;
  const float *image = (const float *)j->x->data + source * (j->x->count / j->x->shape[0]);
  const float *box = (const float *)j->boxes->data + 4 * region;
  float *cell = qk_fill((float *)j->out->data + region * size, 0, size * sizeof *cell);
  for (size_t i = 0; i < shape[1] * shape[2]; i++, cell += shape[3])
    (j->largest ? pool_cell : average_cell)(j, image, box, i / shape[2], i % shape[2], cell);
}

qk_status qk_regions(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 3, 1);
  if (!reader.ok) return QK_INVALID;
  job j = {.x = &call->inputs[0], .boxes = &call->inputs[1], .sources = &call->inputs[2], .out = call->outputs};
  j.largest = qk_read(&reader), j.aligned = qk_read(&reader);
  j.samples[0] = qk_read_size(&reader), j.samples[1] = qk_read_size(&reader), j.most_samples = qk_read_size(&reader);
  const size_t regions = j.sources->count;
  if (!reader.ok || j.x->rank != 4 || j.x->dtype != QK_FLOAT32 || !j.x->shape[1] || !j.x->shape[2] ||
      !qk_holds(j.boxes, QK_FLOAT32, 4 * regions) || !qk_is_integer(j.sources->dtype) || j.out->rank != 4 ||
      j.out->dtype != QK_FLOAT32 || j.out->shape[0] != regions || j.out->shape[3] != j.x->shape[3])
    return QK_INVALID;
  for (size_t region = 0, source; region < regions; region++)
    if (!qk_get_index(j.sources, region, j.x->shape[0], &source)) return QK_BAD_INDEX;
  if (j.out->count) call->parallel(call, regions, fill_region, &j);
  return QK_OK;
}
