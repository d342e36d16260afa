/* x86 with AVX-512 VNNI: a 12 x 32 tile fills 24 of the 32 registers. */
#include "integer_isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA avx512_vnni
#define LANES 16
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#pragma clang attribute push(                                                                         \
    __attribute__((target(QK_X86_TARGET("avx512f,avx512dq,avx512bw,avx512vl,avx512vnni,fma,f16c")))), \
    apply_to = function)
#pragma clang attribute push(__attribute__((min_vector_width(512))), apply_to = function)
#include "vector/integer/types.inc"

#include "vector/integer/x86_tables.inc"

#define TILE_ROWS 12
#define TILE_VECTORS 2
#define BYTE_DOT UNSIGNED_BYTE_DOT
#ifndef QK_PORTABLE_MODELS
#define ZMM(vector) AS(__m512i, vector)
#define dot2 dot2
/* The compiler would split the intrinsic into a multiplication and an addition. */
INLINE ints dot2(ints sums, ints weights, int32_t a) {
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"((ints)a));
  return sums;
}
#define dot4(sums, weights, a) AS(ints, _mm512_dpbusd_epi32(ZMM(sums), _mm512_set1_epi32(a), ZMM(weights)))
#define multiply_bytes(x, weights) AS(ints, _mm512_madd_epi16(ZMM(x), ZMM(weights)))
#endif

#include "vector/integer/row.inc"
#pragma clang attribute pop
#pragma clang attribute pop
#endif
