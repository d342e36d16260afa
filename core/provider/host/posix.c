/* The provider's platform on a POSIX system. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "qp_engine.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void *qp_platform_allocate(size_t bytes) { return calloc(1, bytes); }
void qp_platform_free(void *block) { free(block); }

void qp_platform_lock(void) { pthread_mutex_lock(&mutex); }
void qp_platform_unlock(void) { pthread_mutex_unlock(&mutex); }
void qp_platform_wait(void) { pthread_cond_wait(&changed, &mutex); }
void qp_platform_wake(void) { pthread_cond_broadcast(&changed); }

/* A forked child has none of the threads that may have held the lock or waited. */
static void reset_in_child(void) {
  changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  qp_platform_unlock();
}

__attribute__((constructor)) static void survive_forks(void) {
  pthread_atfork(qp_platform_lock, qp_platform_unlock, reset_in_child);
}

uint64_t qp_platform_now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

uintptr_t qp_platform_thread(void) { return (uintptr_t)pthread_self(); }

void qp_platform_log(QnnLog_Level_t level, const char *message) {
  fprintf(stderr, "qnnkit: %s%s\n", level == QNN_LOG_LEVEL_ERROR ? "error: " : "", message);
}

#ifdef __ANDROID__
#include <dlfcn.h>

/* FastRPC finds a buffer's descriptor by its address, counted from the descriptor's start, and copies a buffer that it
 * does not know. A descriptor of -1 withdraws the address. An app that has FastRPC's memory has loaded its library. */
static void tell_fastrpc(void *base, size_t length, int fd) {
  void *library = dlopen("libcdsprpc.so", RTLD_NOW | RTLD_NOLOAD);
  void (*register_buffer)(void *, int, int) = library ? dlsym(library, "remote_register_buf") : NULL;
  if (register_buffer && length <= INT32_MAX) register_buffer(base, (int)length, fd);
  if (library) dlclose(library);
}
#define MAPPED_BEFORE(offset) (offset)
#else
#define tell_fastrpc(base, length, fd) (void)0
#define MAPPED_BEFORE(offset) ((offset) % QP_LARGEST_PAGE)
#endif

qp_code qp_platform_map(int32_t fd, uint64_t offset, uint64_t size, qp_mapping *mapping) {
  struct stat file;
  if (fstat(fd, &file)) return QNN_MEM_ERROR_MAPPING;
  /* mmap would map past the end of a file, and the first use would crash. Devices check for themselves. */
  bool has_size = S_ISREG(file.st_mode) || file.st_size > 0;
  if (has_size && (offset > (uint64_t)file.st_size || size > (uint64_t)file.st_size - offset))
    return QNN_MEM_ERROR_INVALID_SHAPE;
  size_t lead = MAPPED_BEFORE(offset);
  char *base = mmap(NULL, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)(offset - lead));
  if (base == MAP_FAILED) return QNN_MEM_ERROR_MAPPING;
  tell_fastrpc(base, lead + size, fd);
  *mapping = (qp_mapping){base + lead, {file.st_dev, file.st_ino}, base, lead + size};
  return QNN_SUCCESS;
}

void qp_platform_unmap(const qp_mapping *mapping) {
  tell_fastrpc(mapping->base, mapping->length, -1);
  munmap(mapping->base, mapping->length);
}
