/* All that the runtime asks of an operating system. A file in platform/ provides it, with qk_pool's functions. */
#ifndef QK_PLATFORM_H
#define QK_PLATFORM_H

#include "base.h"

/* Zeroed memory, aligned to QK_ALIGNMENT; NULL if there is none. A plan may read what none of its steps wrote. */
void *qk_allocate(size_t bytes);
void qk_free(void *memory);

uint64_t qk_now_ns(void);

/* 1 for a NULL pool. */
uint32_t qk_pool_threads(const qk_pool *pool);

/* Runs every task, on the calling thread with `scratch` and on the pool's workers with theirs. */
void qk_pool_run(qk_pool *pool, size_t count, qk_task *task, void *context, void *scratch);

#endif
