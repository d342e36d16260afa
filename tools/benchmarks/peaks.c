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
    for (int64_t left = j->call->ints[1] / j->call->threads; left > 0; left -= CHAINS * lanes)                 \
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

/* The rest repeat one instruction, which does so many multiply-adds. */
#define REPEATS(name, attributes, bytes, products, instruction, constraint)                                     \
  attributes static void name(void *context, size_t thread, void *scratch) {                                    \
    const qk_call *call = ((job *)context)->call;                                                               \
    typedef int32_t vector __attribute__((vector_size(bytes)));                                                 \
    vector chains[CHAINS] = {0};                                                                                \
    for (int64_t left = call->ints[1] / call->threads; left > 0; left -= CHAINS * products)                     \
      _Pragma("unroll") for (int i = 0; i < CHAINS; i++) __asm__ volatile(instruction : constraint(chains[i])); \
  }

#ifdef __x86_64__
REPEATS(pairs, __attribute__((target("avx2"))), 32, 16, "vpmaddwd %0, %0, %0", "+x")
REPEATS(narrow_bytes, __attribute__((target("avxvnni"))), 32, 32, "%{vex%} vpdpbusd %0, %0, %0", "+x")
REPEATS(wide_bytes, __attribute__((target("avx512vnni"), min_vector_width(512))), 64, 64, "vpdpbusd %0, %0, %0", "+v")

#define REPEATS_ON_TILES(name, products, instruction)                                                  \
  static void name(void *context, size_t thread, void *scratch) {                                      \
    const qk_call *call = ((job *)context)->call;                                                      \
    uint8_t shapes[64] = {1};                                                                          \
    for (int tile = 0; tile < 8; tile++) shapes[16 + 2 * tile] = 64, shapes[48 + tile] = 16;           \
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));                                                  \
    for (int64_t left = call->ints[1] / call->threads; left > 0; left -= 4 * products)                 \
      __asm__ volatile(".irp sums, 0, 1, 2, 3\n" instruction " %%tmm7, %%tmm6, %%tmm\\sums\n.endr" :); \
    __asm__ volatile("tilerelease");                                                                   \
  }

REPEATS_ON_TILES(tiled_halves, 16 * 16 * 32 / 4, "tdpbf16ps") /* A product of float16s takes four of bfloat16s. */
REPEATS_ON_TILES(tiled_bytes, 16 * 16 * 64, "tdpbusd")
#define X86_TASKS , narrow_bytes, wide_bytes, tiled_halves, tiled_bytes
#else
REPEATS(pairs, , 16, 4, "smlal %0.4s, %0.4h, %0.4h", "+w")
#define X86_TASKS
#endif

/* Integers: which task to run, as kernels.py numbers them; how many multiply-adds to do. */
QK_EXPORT qk_status peak(const qk_call *call) {
  qk_task *tasks[] = {narrow_read, wide_read, narrow_multiply, wide_multiply, pairs X86_TASKS};
  job j = {call, 0};
  call->parallel(call, call->threads, tasks[call->ints[0]], &j);
  *(float *)call->outputs->data = j.sink;
  return QK_OK;
}
