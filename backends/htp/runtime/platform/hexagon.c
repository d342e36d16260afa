/* The platform layer for a FastRPC process on the DSP: its heap, its clock, and the calling thread alone. */
#include "platform.h"

void *memalign(size_t alignment, size_t bytes);
void free(void *memory);
uint64_t HAP_perf_get_time_us(void);

enum { VECTOR_BYTES = 128 };

struct qk_pool {
  char unused;
};

void *qk_allocate(size_t bytes) {
  void *memory = memalign(VECTOR_BYTES, bytes ? bytes : 1);
  return memory ? qk_fill(memory, 0, bytes) : NULL;
}

void qk_free(void *memory) { free(memory); }

uint64_t qk_now_ns(void) { return HAP_perf_get_time_us() * 1000; }

qk_pool *qk_pool_create(uint32_t threads) {
  (void)threads;
  return qk_allocate(sizeof(qk_pool));
}

void qk_pool_destroy(qk_pool *pool) { qk_free(pool); }

uint32_t qk_pool_threads(const qk_pool *pool) {
  (void)pool;
  return 1;
}

void qk_pool_run(qk_pool *pool, size_t count, qk_task *task, void *context, void *scratch) {
  (void)pool;
  for (size_t index = 0; index < count; index++) task(context, index, scratch);
}
