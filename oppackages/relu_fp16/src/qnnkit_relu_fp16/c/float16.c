/* The Relu family on float16. Each is a clamp, done on the bits with integer comparisons, so it is exact. */
#include "qnnkit_half.h"
#include "qnnkit_kernel.h"

enum { SIGN = 0x8000, ONE = 0x3c00, INFINITE = 0x7c00, ELEMENTS_PER_TASK = 1 << 16 };

/* Clamps to [-floor, ceiling]. Both are the bits of magnitudes, whose order as integers is their order as numbers. */
typedef struct clamp {
  const uint16_t *x;
  uint16_t *y;
  size_t count;
  int16_t floor, ceiling;
} clamp;

static void clamp_elements(const uint16_t *x, uint16_t *restrict y, size_t count, int16_t floor, int16_t ceiling) {
  const uint16_t lowest = floor ? SIGN | floor : 0;
  for (size_t i = 0; i < count; i++) {
    int16_t magnitude = x[i] & ~SIGN;
    uint16_t clamped = x[i] & SIGN ? (magnitude >= floor ? lowest : x[i]) : (magnitude > ceiling ? ceiling : x[i]);
    y[i] = magnitude > INFINITE ? x[i] : clamped; /* NaN stays NaN. */
  }
}

#ifdef __HVX__
enum { LANES = 64 };
typedef int16_t halves __attribute__((ext_vector_type(LANES), aligned(2)));

/* The same clamp on whole HVX vectors. Returns how many elements those were. */
static size_t clamp_vectors(const uint16_t *x, uint16_t *restrict y, size_t count, int16_t floor, int16_t ceiling) {
  const halves zero = 0;
  for (size_t i = 0; i < count / LANES; i++) {
    halves bits = ((const halves *)x)[i], magnitude = bits & (int16_t)~SIGN;
    halves limited = __builtin_elementwise_min(magnitude, bits < 0 ? (halves)floor : (halves)ceiling);
    ((halves *)y)[i] = magnitude > (int16_t)INFINITE ? bits : limited | (floor ? bits & (int16_t)SIGN : zero);
  }
  return count / LANES * LANES;
}
#else
#define clamp_vectors(...) 0
#endif

static void clamp_part(void *context, size_t part, void *scratch) {
  (void)scratch;
  const clamp *job = context;
  size_t start = part * ELEMENTS_PER_TASK, left = job->count - start;
  size_t count = left < ELEMENTS_PER_TASK ? left : ELEMENTS_PER_TASK;
  size_t done = clamp_vectors(job->x + start, job->y + start, count, job->floor, job->ceiling);
  clamp_elements(job->x + start + done, job->y + start + done, count - done, job->floor, job->ceiling);
}

static qk_status run(const qk_call *call, uint16_t floor, uint16_t ceiling) {
  if (call->input_count != 1 || call->output_count != 1) return QK_INVALID;
  const qk_tensor *x = call->inputs, *y = call->outputs;
  if (x->dtype != QK_FLOAT16 || y->dtype != QK_FLOAT16 || x->count != y->count) return QK_INVALID;
  clamp job = {x->data, y->data, x->count, (int16_t)floor, (int16_t)ceiling};
  call->parallel(call, (job.count + ELEMENTS_PER_TASK - 1) / ELEMENTS_PER_TASK, clamp_part, &job);
  return QK_OK;
}

QK_EXPORT qk_status relu_f16(const qk_call *call) { return run(call, 0, INFINITE); }

QK_EXPORT qk_status relu1_f16(const qk_call *call) { return run(call, ONE, ONE); }

QK_EXPORT qk_status relux_f16(const qk_call *call) {
  return call->float_count == 1 ? run(call, 0, qk_half_from_float(call->floats[0]) & ~SIGN) : QK_INVALID;
}
