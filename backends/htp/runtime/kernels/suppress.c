/* suppress: non-maximum suppression. Inputs: float32 boxes [batch, boxes, 4] and scores [batch, classes, boxes].
 * Outputs: int32 rows of (batch, class, box), then zeros; how many count, as a uint32; an int32 of workspace for each
 * box. Parameters: the most boxes for a class. Floats: the thresholds for overlap and for scores. */
#include "step.h"

/* The candidates of one class, best on top. Most are never taken out, so this is cheaper than sorting them. */
typedef struct heap {
  const float *scores;
  int32_t *boxes;
  size_t size, length;
} heap;

/* Boxes' numbers are read back from the outputs, so this keeps even a damaged plan inside the inputs. */
static size_t within(const heap *h, int32_t box) { return qk_min((uint32_t)box, h->length - 1); }

static bool is_better(const heap *h, int32_t a, int32_t b) {
  float score_a = h->scores[within(h, a)], score_b = h->scores[within(h, b)];
  return score_a == score_b ? a < b : score_a > score_b;
}

static void sift_down(heap *h, size_t at, int32_t box) {
  for (size_t child; (child = 2 * at + 1) < h->size; at = child) {
    if (child + 1 < h->size && is_better(h, h->boxes[child + 1], h->boxes[child])) child++;
    if (!is_better(h, h->boxes[child], box)) break;
    h->boxes[at] = h->boxes[child];
  }
  h->boxes[at] = box;
}

static float lower(float a, float b) { return a < b ? a : b; }
static float higher(float a, float b) { return a > b ? a : b; }
static float area(const float *box) { return __builtin_fabsf((box[2] - box[0]) * (box[3] - box[1])); }

static float shared_length(const float *a, const float *b) {
  float end = lower(higher(a[0], a[2]), higher(b[0], b[2])), start = higher(lower(a[0], a[2]), lower(b[0], b[2]));
  return higher(end - start, 0);
}

/* Intersection over union; NaN where neither box has an area. */
static float overlap(const float *a, const float *b) {
  float shared = shared_length(a, b) * shared_length(a + 1, b + 1);
  return shared / (area(a) + area(b) - shared);
}

/* Writes the last column of the rows that one class selects, and returns how many they are. */
static size_t select_boxes(heap *h, const float *boxes, float threshold, size_t most, int32_t (*rows)[3]) {
  for (size_t at = h->size / 2; at-- > 0;) sift_down(h, at, h->boxes[at]);
  size_t count = 0;
  while (h->size && count < most) {
    int32_t best = h->boxes[0];
    h->size--;
    sift_down(h, 0, h->boxes[h->size]);
    size_t kept = 0;
    while (kept < count && !(overlap(boxes + 4 * within(h, rows[kept][2]), boxes + 4 * within(h, best)) > threshold))
      kept++;
    if (kept == count) rows[count++][2] = best;
  }
  return count;
}

qk_status qk_suppress(const qk_call *call) {
  qk_reader reader = qk_parameters(call, 2, 3);
  const size_t most = qk_read_size(&reader);
  if (!reader.ok || call->float_count != 2 || call->inputs[1].rank != 3) return QK_INVALID;
  const qk_tensor *boxes = &call->inputs[0], *scores = &call->inputs[1], *out = call->outputs;
  const size_t batches = scores->shape[0], classes = scores->shape[1], length = scores->shape[2];
  const size_t lists = qk_times(&reader, batches, classes);
  if (!qk_holds(boxes, QK_FLOAT32, qk_times(&reader, batches, 4 * length)) || scores->dtype != QK_FLOAT32 ||
      !qk_holds(&out[0], QK_INT32, qk_times(&reader, lists, 3 * most)) || !qk_holds(&out[1], QK_UINT32, 1) ||
      !qk_holds(&out[2], QK_INT32, length) || length > INT32_MAX || !reader.ok)
    return QK_INVALID;

  int32_t (*rows)[3] = out[0].data;
  size_t count = 0;
  if (out[0].count) qk_fill(rows, 0, out[0].count * sizeof **rows);
  for (size_t list = 0; length && most && list < lists; list++) {
    heap h = {(const float *)scores->data + list * length, out[2].data, 0, length};
    for (size_t box = 0; box < length; box++)
      if (h.scores[box] > call->floats[1]) h.boxes[h.size++] = (int32_t)box;
    const float *corners = (const float *)boxes->data + list / classes * length * 4;
    for (size_t found = select_boxes(&h, corners, call->floats[0], most, rows + count); found--; count++)
      rows[count][0] = (int32_t)(list / classes), rows[count][1] = (int32_t)(list % classes);
  }
  *(uint32_t *)out[1].data = (uint32_t)count;
  return QK_OK;
}
