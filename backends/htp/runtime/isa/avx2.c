/* x86 with AVX2, FMA and F16C: a 6 x 16 tile fills 12 of the 16 registers. */
#include "isa.h"

#ifdef __x86_64__
#define ISA avx2
#define LANES 8
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#define TILE_ROWS 6
#define TILE_PANELS 1
#define WIDEN_ABOVE_ROWS 48
/* With one register to spare, the compiler must not overlap two steps of a GEMM: it would spill the sums. */
#define PIN(vector) __asm__ volatile("" : "+x"(vector) : : "memory")
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#include "vector/row.inc"
#pragma clang attribute pop
#endif
