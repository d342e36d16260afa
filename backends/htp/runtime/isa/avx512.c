/* x86 with AVX-512: a 12 x 32 tile fills 24 of the 32 registers. */
#include "isa.h"

#ifdef __x86_64__
#define ISA avx512
#define LANES 16
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#define TILE_ROWS 12
#define TILE_PANELS 2
#define WIDEN_ABOVE_ROWS 48
#pragma clang attribute push(__attribute__((target(QK_X86_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c")))), \
                             apply_to = function)
#pragma clang attribute push(__attribute__((min_vector_width(512))), apply_to = function)
#include "vector/row.inc"
#pragma clang attribute pop
#pragma clang attribute pop
#endif
