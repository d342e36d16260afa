/* A program's entry point. The dynamic linker has run the constructors by now. */
#include <stdint.h>
#include <stdlib.h>

int main(int count, char **words);

/* Bionic's. Under the emulator glibc stands in for it, and has no such function. */
__attribute__((weak, visibility("default"))) void __libc_init(void *stack, void *unused, void *main,
                                                              const void *arrays);

__attribute__((used)) static void start(uintptr_t *stack) {
  static void *const empty[] = {(void *)-1, NULL};
  static const void *const arrays[6] = {empty, empty, empty};
  if (__libc_init) __libc_init(stack, NULL, main, arrays);
  exit(main((int)stack[0], (char **)(stack + 1)));
}

__asm__(".text\n.globl _start\n.p2align 2\n_start: mov x29, #0\n mov x30, #0\n mov x0, sp\n b start");
