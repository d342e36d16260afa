/* For a static program under qemu-hexagon: its entry point, and the little of a C library that it and the DSP share. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MKDIRAT = 34, OPENAT = 56, CLOSE = 57, LLSEEK = 62, WRITE = 64, EXIT_GROUP = 94, CLOCK_GETTIME = 113 };
enum { RECVMSG = 212, MUNMAP = 215, MMAP2 = 222 };

/* Gives -1 for any error. */
static long system_call(const long *words) {
  register long r6 __asm__("r6") = words[0], r0 __asm__("r0") = words[1], r1 __asm__("r1") = words[2];
  register long r2 __asm__("r2") = words[3], r3 __asm__("r3") = words[4], r4 __asm__("r4") = words[5],
                   r5 __asm__("r5") = words[6];
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0 < 0 && r0 > -4096 ? -1 : r0;
}

#define CALL(...) system_call((const long[7]){__VA_ARGS__})

int close(int file) { return CALL(CLOSE, file); }
int mkdir(const char *path, mode_t mode) { return CALL(MKDIRAT, AT_FDCWD, (long)path, mode); }
int munmap(void *start, size_t size) { return CALL(MUNMAP, (long)start, size); }
ssize_t write(int file, const void *data, size_t size) { return CALL(WRITE, file, (long)data, size); }
ssize_t recvmsg(int socket, struct msghdr *message, int flags) { return CALL(RECVMSG, socket, (long)message, flags); }

void *mmap(void *hint, size_t size, int protection, int flags, int file, off_t offset) {
  return (void *)CALL(MMAP2, (long)hint, size, protection, flags, file, (long)(offset >> 12));
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
  va_end(rest);
  return CALL(OPENAT, AT_FDCWD, (long)path, flags, mode);
}

off_t lseek(int file, off_t offset, int whence) {
  return CALL(LLSEEK, file, (long)(offset >> 32), (long)offset, (long)&offset, whence) ? -1 : offset;
}

_Noreturn void exit(int status) {
  for (;;) CALL(EXIT_GROUP, status);
}

uint64_t HAP_perf_get_time_us(void) {
  enum { MONOTONIC = 1 };
  uint32_t now[2];
  CALL(CLOCK_GETTIME, MONOTONIC, (long)now);
  return (uint64_t)now[0] * 1000000 + now[1] / 1000;
}

/* The runtime makes few, large allocations, so each is a mapping. Its start and size lie just before the block. */
void *memalign(size_t alignment, size_t bytes) {
  size_t lead = alignment < 8 ? 8 : alignment, total = lead + bytes;
  char *start =
      total < bytes ? MAP_FAILED : mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  size_t *block = (size_t *)(start + lead);
  block[-2] = (size_t)start;
  block[-1] = total;
  return block;
}

void *malloc(size_t bytes) { return memalign(8, bytes); }

void *calloc(size_t count, size_t size) {
  size_t bytes;
  return __builtin_mul_overflow(count, size, &bytes) ? NULL : malloc(bytes); /* A new mapping is zero. */
}

void *realloc(void *block, size_t bytes) {
  void *moved = malloc(bytes);
  if (!block || !moved) return moved;
  size_t held = ((size_t *)block)[-2] + ((size_t *)block)[-1] - (size_t)block;
  memcpy(moved, block, held < bytes ? held : bytes);
  free(block);
  return moved;
}

void free(void *block) {
  if (block) munmap((void *)((size_t *)block)[-2], ((size_t *)block)[-1]);
}

void *memcpy(void *restrict to, const void *restrict from, size_t size) {
  size_t at = 0;
  if (((uintptr_t)to | (uintptr_t)from) % 8 == 0)
    for (; size - at >= 8; at += 8) *(uint64_t *)((char *)to + at) = *(const uint64_t *)((const char *)from + at);
  for (; at < size; at++) ((char *)to)[at] = ((const char *)from)[at];
  return to;
}

void *memset(void *to, int byte, size_t size) {
  size_t at = 0;
  if ((uintptr_t)to % 8 == 0)
    for (; size - at >= 8; at += 8) *(uint64_t *)((char *)to + at) = (uint8_t)byte * UINT64_C(0x0101010101010101);
  for (; at < size; at++) ((char *)to)[at] = (char)byte;
  return to;
}

int main(int count, char **words);

__attribute__((used)) static void start(long *stack) { exit(main(stack[0], (char **)(stack + 1))); }

__asm__(".text\n.globl _start\n.p2align 4\n_start: r0 = r29\n r29 = and(r29, #-16)\n call start");

#include "loader.inc"
