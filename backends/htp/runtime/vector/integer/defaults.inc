/* The operations that the integer loops are made of, in portable form. Each is also the model of an instruction. */

#ifndef PIN
#define PIN(vector) (void)0
#endif

#ifndef load_bytes
/* A vector of which only the first bytes may be there to read. */
INLINE ints load_bytes(const char *from, size_t available) {
  if (__builtin_expect(available >= VECTOR_BYTES, 1)) return load_vector(from);
  ints some = 0;
  qk_copy(&some, from, available);
  return some;
}
#endif

#ifndef store_bytes
INLINE void store_bytes(char *to, ints x, size_t count) {
  if (count >= VECTOR_BYTES) return store_vector(to, x);
  UNROLLED for (size_t piece = VECTOR_BYTES / 2; piece; piece /= 2) {
    if (count < piece) continue;
    qk_copy(to, &x, piece);
    qk_copy(to + count - piece, (const char *)&x + count - piece, piece);
    return;
  }
}
#endif

#ifndef load_ints
/* LANES small integers, or as many as lie in the available bytes. */
INLINE ints load_ints(const char *from, uint32_t dtype, size_t available) {
  ints some;
  if (__builtin_expect(available < LANES * qk_element_size(dtype), 0))
    some = load_bytes(from, available), from = (const char *)&some;
#define WIDENED(type)                                                          \
  {                                                                            \
    typedef type elements __attribute__((ext_vector_type(LANES), aligned(1))); \
    return CONVERT(ints, *(const elements *)from);                             \
  }
  if (dtype == QK_UINT8) WIDENED(uint8_t)
  if (dtype == QK_INT8) WIDENED(int8_t)
  if (dtype == QK_UINT16) WIDENED(uint16_t)
  WIDENED(int16_t)
#undef WIDENED
}
#endif

#ifndef saturated
/* Four vectors as one of bytes, or two as one of 16-bit integers. */
INLINE ints saturated(const ints *x, uint32_t dtype) {
  typedef uint8_t quarter __attribute__((ext_vector_type(LANES)));
  const size_t size = qk_element_size(dtype);
  const int32_t lowest = qk_lowest_of(dtype), highest = lowest + (1 << 8 * size) - 1;
  ints packed;
  UNROLLED for (size_t v = 0; v < 4 / size; v++) {
    ints within = __builtin_elementwise_min(__builtin_elementwise_max(x[v], (ints)lowest), (ints)highest);
    if (size == 1) ((quarter *)&packed)[v] = CONVERT(quarter, within);
    else ((halves *)&packed)[v] = CONVERT(halves, within);
  }
  return packed;
}
#endif

#ifndef split_parity
/* The 16-bit elements of two vectors: those at even places, and those at odd ones. */
INLINE void split_parity(ints first, ints second, ints *even, ints *odd) {
  halves *evens = (halves *)even, *odds = (halves *)odd;
  evens[0] = CONVERT(halves, first), evens[1] = CONVERT(halves, second);
  odds[0] = CONVERT(halves, first >> 16), odds[1] = CONVERT(halves, second >> 16);
}
#endif

#ifndef multiply_high
/* x * multiplier >> 31 */
INLINE ints multiply_high(ints x, ints multiplier) {
  typedef int64_t longs __attribute__((ext_vector_type(LANES)));
  return CONVERT(ints, CONVERT(longs, x) * CONVERT(longs, multiplier) >> 31);
}
#endif

#ifndef multiply_bytes
/* For x from 0 to 255, and weights that fit int16. */
INLINE ints multiply_bytes(ints x, ints weights) { return x * weights; }
#endif

#ifndef arranged
/* A pair of int16 weights in each lane, in the order that `dot2` wants. */
INLINE ints arranged(ints pairs) { return pairs; }
#endif

#ifndef dot2
/* Adds to each sum the dot product of its pair of weights and the two int16 in `a`. */
INLINE ints dot2(ints sums, ints weights, int32_t a) {
  return sums + (weights << 16 >> 16) * (int32_t)(int16_t)a + (weights >> 16) * (a >> 16);
}
#endif

#ifndef dot4
/* The same for four bytes. */
INLINE ints dot4(ints sums, ints weights, int32_t a) {
  UNROLLED for (int byte = 0; byte < 4; byte++)
    sums += (weights << (24 - 8 * byte) >> 24) * (int32_t)(uint8_t)(a >> 8 * byte);
  return sums;
}
#endif

#ifndef look_up_vectors
/* Translates as many of the bytes as it can, and returns how many that was. */
#define look_up_vectors(to, from, table, count) 0
#endif

#define EACH_SMALL_TYPE(dtype, call)        \
  switch (dtype) {                          \
    case QK_UINT8: call(QK_UINT8); break;   \
    case QK_INT8: call(QK_INT8); break;     \
    case QK_UINT16: call(QK_UINT16); break; \
    default: call(QK_INT16);                \
  }
