/* x86 with AVX2. Its byte multiplication saturates, so weights that could make it do so are multiplied apart. */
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
#define dot4(sums, weights, a) dot2(sums, _mm256_maddubs_epi16(_mm256_set1_epi32(a), YMM(weights)), 0x00010001)

/* Two products with bytes of up to 255 fit int16 unless their weights add up to more than 128, either way. */
INLINE bool may_saturate(ints weights) {
  __m256i sums = _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), YMM(weights)));
  return _mm256_movemask_epi8(_mm256_cmpgt_epi16(sums, _mm256_set1_epi16(128)));
}

#include "vector/integer/row.inc"
#pragma clang attribute pop
#endif
