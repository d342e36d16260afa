/* Kernels that do nothing useful as fast as the machine can: multiply-adds, and reads from memory. */
#include "qnnkit_kernel.h"

enum { CHAINS = 12 }; /* Enough independent sums to hide any processor's latency. */

typedef struct job {
  const qk_call *call;
  volatile float sink;
} job;

#define PEAKS(name, lanes, attributes)                                                                         \
  typedef float name##_vector __attribute__((ext_vector_type(lanes), aligned(4)));                             \
  attributes static void name##_multiply(void *context, size_t thread, void *scratch) {                        \
    job *j = context;                                                                                          \
    name##_vector sums[CHAINS], by = j->sink * 0 + 0.5f;                                                       \
    for (int i = 0; i < CHAINS; i++) sums[i] = j->sink * 0 + (float)i;                                         \
    for (int64_t left = j->call->ints[2] / j->call->threads; left > 0; left -= CHAINS * lanes)                 \
      _Pragma("unroll") for (int i = 0; i < CHAINS; i++) sums[i] = __builtin_elementwise_fma(sums[i], by, by); \
    for (int i = 0; i < CHAINS; i++) j->sink = __builtin_reduce_max(sums[i]);                                  \
  }                                                                                                            \
  attributes static void name##_read(void *context, size_t thread, void *scratch) {                            \
    job *j = context;                                                                                          \
    size_t count = j->call->inputs->count / j->call->threads / lanes / 4;                                      \
    const name##_vector *x = (const name##_vector *)j->call->inputs->data + thread * 4 * count;                \
    name##_vector sum = 0;                                                                                     \
    for (size_t i = 0; i < count; i++) sum += (x[i] + x[count + i]) + (x[2 * count + i] + x[3 * count + i]);   \
    j->sink = __builtin_reduce_max(sum);                                                                       \
  }

#ifdef __x86_64__
PEAKS(narrow, 8, __attribute__((target("avx2,fma"))))
PEAKS(wide, 16, __attribute__((target("avx512f"), min_vector_width(512))))
#else
PEAKS(narrow, 4, )
PEAKS(wide, 4, )
#endif

/* Products of int16, which any AVX2 or NEON processor has. Dot products of bytes can pass this peak. */
#ifdef __x86_64__
#define INTEGER_TARGET __attribute__((target("avx2")))
#define MULTIPLY(x) __asm__ volatile("vpmaddwd %0, %0, %0" : "+x"(x))
enum { VECTOR_BYTES = 32, PRODUCTS = 16 };
#else
#define INTEGER_TARGET
#define MULTIPLY(x) __asm__ volatile("smlal %0.4s, %0.4h, %0.4h" : "+w"(x))
enum { VECTOR_BYTES = 16, PRODUCTS = 4 };
#endif

INTEGER_TARGET static void multiply_integers(void *context, size_t thread, void *scratch) {
  const qk_call *call = ((job *)context)->call;
  typedef int32_t vector __attribute__((vector_size(VECTOR_BYTES)));
  vector chains[CHAINS] = {0};
  for (int64_t left = call->ints[2] / call->threads; left > 0; left -= CHAINS * PRODUCTS)
    _Pragma("unroll") for (int i = 0; i < CHAINS; i++) MULTIPLY(chains[i]);
}

/* Integers: whether to use AVX-512; whether to multiply integers; how many multiply-adds to do, or 0 to read. */
QK_EXPORT qk_status peak(const qk_call *call) {
  qk_task *tasks[2][2] = {{narrow_read, narrow_multiply}, {wide_read, wide_multiply}};
  job j = {call, 0};
  call->parallel(call, call->threads, call->ints[1] ? multiply_integers : tasks[call->ints[0]][call->ints[2] > 0], &j);
  *(float *)call->outputs->data = j.sink;
  return QK_OK;
}
