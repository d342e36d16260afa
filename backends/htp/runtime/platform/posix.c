/* The platform layer for Linux: memory, a clock and worker threads. */
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "platform.h"
#include "scratch.h"

enum {
  LARGEST_PAGE = 64 << 10, /* A multiple of every system's ordinary page size. */
  HUGE_PAGE = 2 << 20,
  SPIN_NS = 500 * 1000, /* Longer than the gap between two tokens of a language model, and too short to show as load. */
  MAX_THREADS = 256
};

void *qk_allocate(size_t bytes) {
  bool large = bytes >= 4 * LARGEST_PAGE, huge = bytes >= 2 * HUGE_PAGE;
  void *memory;
  if (posix_memalign(&memory, huge ? HUGE_PAGE : large ? LARGEST_PAGE : QK_ALIGNMENT, bytes ? bytes : 1)) return NULL;
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE); /* Only a hint: fewer page faults and TLB misses. */
  /* Dropped pages come back as zeros when they are first touched, so room that is never used still costs nothing. */
  size_t dropped = large ? bytes - bytes % LARGEST_PAGE : 0;
  if (dropped && madvise(memory, dropped, MADV_DONTNEED)) dropped = 0;
  qk_fill((char *)memory + dropped, 0, bytes - dropped);
  return memory;
}

void qk_free(void *memory) { free(memory); }

uint64_t qk_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Each thread starts on its own range of tasks, which keeps a tensor's rows in one core's cache from step to step,
 * and then helps the others, so that a slow core holds up nobody. */
typedef struct lane {
  _Alignas(QK_ALIGNMENT) _Atomic size_t unclaimed;
  size_t end;
  qk_pool *pool;
  pthread_t thread;
  void *scratch;
} lane;

/* There are no locks, and a caller waits only for tasks that have been claimed, so a forked child cannot hang. */
struct qk_pool {
  uint32_t threads;
  uint32_t started; /* Lanes that have a thread, the caller's included. */
  pid_t owner;      /* The process in which they were started. */
  _Atomic pid_t user;
  qk_task *task;
  void *context;
  _Alignas(QK_ALIGNMENT) _Atomic uint32_t epoch;
  _Atomic uint32_t sleepers;
  atomic_bool closing;
  _Alignas(QK_ALIGNMENT) _Atomic size_t unfinished;
  lane lanes[];
};

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __builtin_arm_yield();
#endif
}

static void work(qk_pool *pool, size_t own, void *scratch) {
  size_t finished = 0;
  for (size_t offset = 0; offset < pool->threads; offset++) {
    lane *from = &pool->lanes[(own + offset) % pool->threads];
    /* Only a successful claim makes the job's fields safe to read: until this task is done, the job stands. */
    for (size_t left = atomic_load(&from->unclaimed); left;) {
      if (!atomic_compare_exchange_weak(&from->unclaimed, &left, left - 1)) continue;
      pool->task(pool->context, from->end - left, scratch);
      finished++;
      left = atomic_load(&from->unclaimed);
    }
  }
  if (finished) atomic_fetch_sub(&pool->unfinished, finished);
}

static void await_job(qk_pool *pool, uint32_t seen) {
  for (uint64_t deadline = qk_now_ns() + SPIN_NS; qk_now_ns() < deadline;) {
    for (int i = 0; i < 16; i++, relax())
      if (atomic_load(&pool->epoch) != seen) return;
  }
  atomic_fetch_add(&pool->sleepers, 1);
  while (atomic_load(&pool->epoch) == seen) syscall(SYS_futex, &pool->epoch, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
  atomic_fetch_sub(&pool->sleepers, 1);
}

static void announce(qk_pool *pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->sleepers)) syscall(SYS_futex, &pool->epoch, FUTEX_WAKE_PRIVATE, MAX_THREADS, NULL, NULL, 0);
}

static void *worker(void *argument) {
  lane *own = argument;
  qk_pool *pool = own->pool;
  for (;;) {
    uint32_t seen = atomic_load(&pool->epoch);
    if (atomic_load(&pool->closing)) return NULL;
    work(pool, (size_t)(own - pool->lanes), own->scratch);
    await_job(pool, seen);
  }
}

static void start_workers(qk_pool *pool, pid_t process) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* Signals are for the program's own threads. */
  pool->owner = process;
  atomic_store(&pool->sleepers, 0);
  for (size_t i = 0; i < pool->threads; i++) atomic_store(&pool->lanes[i].unclaimed, 0);
  for (pool->started = 1; pool->started < pool->threads; pool->started++) {
    lane *next = &pool->lanes[pool->started];
    if (!next->scratch) next->scratch = qk_allocate(sizeof(qk_scratch));
    if (!next->scratch || pthread_create(&next->thread, NULL, worker, next)) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

qk_pool *qk_pool_create(uint32_t threads) {
  threads = (uint32_t)qk_min(qk_max(threads, 1), MAX_THREADS);
  size_t bytes = sizeof(qk_pool) + threads * sizeof(lane);
  qk_pool *pool = qk_allocate(bytes);
  if (!pool) return NULL;
  qk_fill(pool, 0, bytes);
  pool->threads = threads;
  for (size_t i = 0; i < threads; i++) pool->lanes[i].pool = pool;
  return pool;
}

void qk_pool_destroy(qk_pool *pool) {
  if (!pool) return;
  atomic_store(&pool->closing, true);
  announce(pool);
  for (size_t i = 1; i < pool->threads; i++) {
    if (pool->owner == getpid() && i < pool->started) pthread_join(pool->lanes[i].thread, NULL);
    qk_free(pool->lanes[i].scratch);
  }
  qk_free(pool);
}

uint32_t qk_pool_threads(const qk_pool *pool) { return pool ? pool->threads : 1; }

/* A pool held by another process was busy when this one was forked from it, and is free here. */
static bool acquire(qk_pool *pool) {
  pid_t process = getpid();
  if (atomic_exchange(&pool->user, process) == process) return false;
  if (pool->owner != process) start_workers(pool, process);
  return true;
}

void qk_pool_run(qk_pool *pool, size_t count, qk_task *task, void *context, void *scratch) {
  if (count < 2 || qk_pool_threads(pool) < 2 || !acquire(pool)) {
    for (size_t index = 0; index < count; index++) task(context, index, scratch);
    return;
  }
  pool->task = task;
  pool->context = context;
  atomic_store(&pool->unfinished, count);
  for (size_t i = 0, begin = 0; i < pool->threads; begin = pool->lanes[i++].end) {
    pool->lanes[i].end = qk_ceil_div(count * (i + 1), pool->threads);
    atomic_store(&pool->lanes[i].unclaimed, pool->lanes[i].end - begin);
  }
  announce(pool);
  work(pool, 0, scratch);
  for (unsigned spins = 0; atomic_load(&pool->unfinished); spins++) {
    if (spins < 4096) relax();
    else sched_yield(); /* The worker may be waiting for this very core. */
  }
  atomic_store(&pool->user, 0);
}
