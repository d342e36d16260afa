/* Stands in for the Hexagon SDK's libcdsprpc.so, with one buffer. It shows what it was asked, and what it held. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static int fd;
static void *buffer;

void *rpcmem_alloc(int heap_id, uint32_t flags, int size) {
  char name[64];
  snprintf(name, sizeof name, "heap %d, flags %u, size %d", heap_id, flags, size);
  fd = memfd_create(name, 0);
  if (ftruncate(fd, size)) return NULL;
  return buffer = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

int rpcmem_to_fd(void *address) { return address == buffer ? fd : -1; }

void rpcmem_free(void *address) { printf("freed %.1f\n", *(float *)address); }
