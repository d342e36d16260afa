/* A byte shuffle looks up sixteen entries, and gives 0 for a negative index. So the XOR of shuffles at x, x - 16 and so
 * on, each of a row XORed with the row before, is x's entry. Each half of the table is looked up apart. */
#define look_up_vectors look_up_vectors
static size_t look_up_vectors(uint8_t *to, const uint8_t *from, const uint8_t *table, size_t count) {
  __m256i rows[16];
  UNROLLED for (int i = 0; i < 16; i++) rows[i] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)table + i));
  UNROLLED for (int i = 15; i > 0; i--) if (i != 8) rows[i] ^= rows[i - 1];
  size_t done = 0;
  for (; count - done >= sizeof(__m256i); done += sizeof(__m256i)) {
    const __m256i x = _mm256_loadu_si256((const __m256i_u *)(from + done));
    __m256i index = x & _mm256_set1_epi8(0x7f), low = _mm256_setzero_si256(), high = low;
    UNROLLED for (int i = 0; i < 8; i++, index = _mm256_subs_epi8(index, _mm256_set1_epi8(16)))
      low ^= _mm256_shuffle_epi8(rows[i], index), high ^= _mm256_shuffle_epi8(rows[8 + i], index);
    _mm256_storeu_si256((__m256i_u *)(to + done), _mm256_blendv_epi8(low, high, x));
  }
  return done;
}
