/* x86 with AVX-VNNI: dot products in 256-bit registers. */
#include "integer_isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA avx_vnni
#define LANES 8
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#pragma clang attribute push(__attribute__((target(QK_X86_TARGET("avx2,fma,f16c,avxvnni")))), apply_to = function)
#include "vector/integer/types.inc"

#include "vector/integer/avx2.inc"
#include "vector/integer/x86_tables.inc"

#define TILE_ROWS 6
#define TILE_VECTORS 2
#define BYTE_DOT UNSIGNED_BYTE_DOT
#ifndef QK_PORTABLE_MODELS
#define dot2 dot2
/* The compiler would split the intrinsic into a multiplication and an addition. */
INLINE ints dot2(ints sums, ints weights, int32_t a) {
  __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"((ints)a));
  return sums;
}
#define dot4(sums, weights, a) AS(ints, _mm256_dpbusd_avx_epi32(YMM(sums), _mm256_set1_epi32(a), YMM(weights)))
#endif

#include "vector/integer/row.inc"
#pragma clang attribute pop
#endif
