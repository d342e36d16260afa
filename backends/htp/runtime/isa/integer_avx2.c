/* x86 with AVX2. Its byte multiplication saturates, which saturation.inc works around. */
#include "integer_isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define ISA avx2
#define LANES 8
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#include "vector/integer/types.inc"

#include "vector/integer/avx2.inc"
#include "vector/integer/x86_tables.inc"

#define TILE_ROWS 5
#define TILE_VECTORS 2
#define BYTE_DOT SATURATING_BYTE_DOT
#define dot2(sums, weights, a) ((sums) + AS(ints, _mm256_madd_epi16(YMM(weights), _mm256_set1_epi32(a))))
#define pair_sums(unsigned_bytes, signed_bytes) \
  AS(shorts, _mm256_maddubs_epi16(YMM((ints)(unsigned_bytes)), YMM((ints)(signed_bytes))))
#define dot4(sums, weights, a) dot2(sums, pair_sums(a, weights), 0x00010001)
#define any_above(x, limit) (_mm256_movemask_epi8(YMM((x) > (limit))) != 0)

#include "vector/integer/row.inc"
#pragma clang attribute pop
#endif
