/* A stand-in for the phone's libcdsprpc.so. It runs the DSP's end on this processor, and copies buffers as FastRPC
 * does: those in on the way there, and those out on the way back, unless the call failed. A registered buffer is
 * shared, which it reports on stderr. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

typedef union argument {
  struct {
    void *data;
    size_t size;
  };
  uint64_t handle;
} argument;

static int (*skel)(uint64_t handle, uint32_t scalars, argument *arguments);
static int may_be_unsigned;

EXPORT int remote_session_control(uint32_t request, int *data, uint32_t size) {
  if (request == 2 && size == 8 && data[0] == 3) may_be_unsigned = data[1];
  return 0;
}

static argument registered;

EXPORT void remote_register_buf(void *data, int size, int descriptor) {
  if (descriptor >= 0) registered = (argument){{data, (size_t)size}};
  else if (data == registered.data) registered = (argument){{0}};
}

static int is_registered(const void *data) { return (uintptr_t)data - (uintptr_t)registered.data < registered.size; }

/* file:///LIBRARY?FUNCTION&... */
EXPORT int remote_handle64_open(const char *uri, uint64_t *handle) {
  char names[2][64] = {{0}};
  const char *at = uri + sizeof "file:///" - 1;
  for (int i = 0; i < 2; i++, at++)
    for (char *to = names[i]; *at != "?&"[i];) *to++ = *at++;
  void *library = dlopen(names[0], RTLD_NOW);
  if (!may_be_unsigned || !library || !(skel = dlsym(library, names[1]))) return (int)0x80000406;
  uint32_t length = 1;
  argument arguments[3] = {{{&length, sizeof length}}, {{"", length}}};
  int code = skel(0, 0x00020001, arguments);
  *handle = arguments[2].handle;
  return code;
}

EXPORT int remote_handle64_close(uint64_t handle) { return skel(handle, 0x01000010, &(argument){.handle = handle}); }

EXPORT int remote_handle64_invoke(uint64_t handle, uint32_t scalars, const argument *given) {
  size_t in_count = scalars >> 16 & 255, count = in_count + (scalars >> 8 & 255);
  argument copies[510];
  for (size_t i = 0; i < count; i++) {
    if (is_registered(given[i].data)) {
      fprintf(stderr, "buffer %zu is shared\n", i);
      copies[i] = given[i];
      continue;
    }
    copies[i] = (argument){{malloc(given[i].size), given[i].size}};
    i < in_count ? memcpy(copies[i].data, given[i].data, given[i].size) : memset(copies[i].data, 0xa5, given[i].size);
  }
  int code = skel(handle, scalars, copies);
  for (size_t i = 0; i < count; i++) {
    if (is_registered(given[i].data)) continue;
    if (i >= in_count && !code) memcpy(given[i].data, copies[i].data, given[i].size);
    free(copies[i].data);
  }
  return code;
}
