/* What the NDK's start files add to every library and program. */
#include <stdint.h>

__attribute__((used, retain, section(".note.android.ident"), aligned(4))) static const struct {
  uint32_t name_size, description_size, type;
  char name[8];
  uint32_t api_level;
} ident = {8, 4, 1, "Android", __ANDROID_MIN_SDK_VERSION__};

typedef void handler(void);
int __register_atfork(handler *prepare, handler *parent, handler *child, void *owner);
void __cxa_finalize(void *owner);

static char owner;

int pthread_atfork(handler *prepare, handler *parent, handler *child) {
  return __register_atfork(prepare, parent, child, &owner);
}

/* A library that is unloaded takes its fork handlers with it. */
__attribute__((destructor)) static void finalize(void) { __cxa_finalize(&owner); }
