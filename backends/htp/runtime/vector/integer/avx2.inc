/* The operations of defaults.inc that 256-bit x86 has instructions for. */
#define YMM(vector) AS(__m256i, vector)
#define PIN(vector) __asm__ volatile("" : "+x"(vector) : : "memory")
#define multiply_bytes(x, weights) AS(ints, _mm256_madd_epi16(YMM(x), YMM(weights)))

#define multiply_high multiply_high
INLINE ints multiply_high(ints x, ints multiplier) {
  __m256i even = _mm256_mul_epi32(YMM(x), YMM(multiplier));
  __m256i odd = _mm256_mul_epi32(_mm256_shuffle_epi32(YMM(x), 0xf5), _mm256_shuffle_epi32(YMM(multiplier), 0xf5));
  return AS(ints, _mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa));
}

/* Packing works within each half of a register, so the results are put back in order afterwards. */
#define saturated saturated
INLINE ints saturated(const ints *x, uint32_t dtype) {
  __m256i first = dtype == QK_UINT16 ? _mm256_packus_epi32(YMM(x[0]), YMM(x[1])) : _mm256_packs_epi32(YMM(x[0]), YMM(x[1]));
  if (qk_element_size(dtype) == 2) return AS(ints, _mm256_permute4x64_epi64(first, 0xd8));
  __m256i second = _mm256_packs_epi32(YMM(x[2]), YMM(x[3]));
  ints all = AS(ints, dtype == QK_UINT8 ? _mm256_packus_epi16(first, second) : _mm256_packs_epi16(first, second));
  return all.s04152637;
}

#define split_parity split_parity
INLINE void split_parity(ints first, ints second, ints *even, ints *odd) {
  *even = saturated((ints[]){first & 0xffff, second & 0xffff}, QK_UINT16);
  *odd = saturated((ints[]){first >> 16, second >> 16}, QK_INT16);
}
