/* Between tensors of small integers and rows in scratch memory. */

static void copy(char *to, size_t pitch, const char *from, ptrdiff_t stride, const char *end, size_t rows,
                 size_t bytes) {
  /* Rows rise through the tensor, so only the last few can be too near its end for whole vectors. */
  size_t roomy = rows;
  while (roomy && (size_t)(end - from - (ptrdiff_t)(roomy - 1) * stride) < bytes + VECTOR_BYTES) roomy--;
  if (bytes <= VECTOR_BYTES) {
    _Pragma("nounroll") for (; roomy; roomy--, rows--, to += pitch, from += stride) store_vector(to, load_vector(from));
  }
  for (; roomy; roomy--, rows--, to += pitch, from += stride)
    _Pragma("nounroll") for (size_t i = 0; i < bytes; i += VECTOR_BYTES) store_vector(to + i, load_vector(from + i));
  for (; rows; rows--, to += pitch, from += stride)
    _Pragma("nounroll") for (size_t i = 0; i < bytes; i += VECTOR_BYTES) store_vector(to + i, load_bytes(from + i, (size_t)(end - from) - i));
}

static void fill(void *to, uint32_t pattern, size_t bytes) {
  for (size_t i = 0; i < bytes; i += VECTOR_BYTES) ALIGNED((char *)to + i) = (int32_t)pattern;
}

/* A mask of a vector's first bytes. */
INLINE ints first_bytes(ptrdiff_t count) {
  uchars places;
  UNROLLED for (int place = 0; place < VECTOR_BYTES; place++) places[place] = (uint8_t)place;
  return AS(ints, places < (uchars)(uint8_t)(count < 0 ? 0 : count > VECTOR_BYTES ? VECTOR_BYTES : count));
}

enum { PLANE_BYTES = QK_PAIRS_K };

/* Stages one vector of bytes, or two of 16-bit elements, and adds them to `total`. */
INLINE void stage_vectors(char *to, size_t k, ints first, ints second, size_t size, bool as_bytes, ints *total) {
  ints even = first & 0x00ff00ff, odd = AS(ints, AS(ushorts, first) >> 8);
  if (size == 2) split_parity(first, second, &even, &odd);
  if (as_bytes) ALIGNED(to + k) = first;
  else ALIGNED(to + k) = even, ALIGNED(to + PLANE_BYTES + k) = odd;
  if (!total) return;
  if (as_bytes && BYTE_DOT == SIGNED_BYTE_DOT) *total = dot4(*total, first, 0x01010101);
#if BYTE_DOT == BIASED_BYTE_DOT
  else if (as_bytes) *total = add_bytes(*total, first);
#endif
  else *total = dot2(dot2(*total, even, 0x00010001), odd, 0x00010001);
}

INLINE void stage_rows(char *to, const qk_view *view, const char *end, size_t rows, size_t count,
                       const qk_staging *staging, size_t size, bool as_bytes, bool sums) {
  const int32_t flip = (int32_t)(staging->flip * (size == 1 ? 0x01010101u : 0x00010001u));
  const size_t whole = count / VECTOR_BYTES * VECTOR_BYTES;
  const ptrdiff_t rest = (ptrdiff_t)((count - whole) * size), stride = view->row_stride * (ptrdiff_t)size;
  const ints masks[2] = {first_bytes(rest), first_bytes(rest - VECTOR_BYTES)};
  const bool needs_total = sums || (as_bytes && BYTE_DOT == BIASED_BYTE_DOT);
  const char *from = (const char *)view->data + view->offset * (ptrdiff_t)size;
  for (size_t row = 0; row < rows; row++, to += QK_STAGED_PITCH, from += stride) {
    ints total = 0, x[2] = {0, 0};
    _Pragma("nounroll") for (size_t k = 0; k < whole; k += VECTOR_BYTES) {
      UNROLLED for (size_t v = 0; v < size; v++) x[v] = load_vector(from + k * size + v * VECTOR_BYTES) ^ flip;
      stage_vectors(to, k, x[0], x[1], size, as_bytes, needs_total ? &total : NULL);
    }
    if (rest) {
      UNROLLED for (size_t v = 0; v < size; v++) {
        const char *at = from + whole * size + (rest > VECTOR_BYTES ? v * VECTOR_BYTES : 0);
        x[v] = (load_bytes(at, (size_t)(end - at)) ^ flip) & masks[v];
      }
      stage_vectors(to, whole, x[0], x[1], size, as_bytes, needs_total ? &total : NULL);
    }
#if BYTE_DOT == BIASED_BYTE_DOT
    if (as_bytes) ALIGNED(to + QK_BYTES_K) = -(total_of_lanes(total) << 7);
#endif
    if (sums) staging->row_sums[row] = (int32_t)((uint32_t)staging->row_sums[row] + __builtin_reduce_add(AS(bits, total)));
  }
}

static void stage(char *to, const qk_view *from, const char *end, size_t rows, size_t k, const qk_staging *staging) {
#define STAGE(size, as_bytes)                                                          \
  (staging->row_sums ? stage_rows(to, from, end, rows, k, staging, size, as_bytes, true) \
                     : stage_rows(to, from, end, rows, k, staging, size, as_bytes, false))
  if (qk_element_size(from->dtype) == 2) STAGE(2, false);
  else if (BYTE_DOT && staging->as_bytes) STAGE(1, true);
  else STAGE(1, false);
#undef STAGE
}

INLINE void widen_rows(int32_t *to, size_t pitch, qk_view view, const char *end, size_t rows, size_t columns,
                       uint32_t dtype) {
  const size_t size = qk_element_size(dtype);
  for (; rows; rows--, to += pitch, view.offset += view.row_stride) {
    const char *from = (const char *)view.data + view.offset * (ptrdiff_t)size;
    size_t i = 0;
    if (!view.column_stride) {
      const ints repeated = (int32_t)qk_get_integer(from, dtype, 0);
      for (; i < columns; i += LANES) ALIGNED(to + i) = repeated;
    }
    for (; i + 4 * LANES <= columns; i += 4 * LANES) {
      UNROLLED for (size_t v = 0; v < 4; v++)
        ALIGNED(to + i + v * LANES) = load_ints(from + (i + v * LANES) * size, dtype, LANES * size);
    }
    for (; i < columns; i += LANES) ALIGNED(to + i) = load_ints(from + i * size, dtype, (size_t)(end - from) - i * size);
  }
}

static void widen(int32_t *to, size_t pitch, const qk_view *from, const char *end, size_t rows, size_t columns) {
#define WIDEN(dtype) widen_rows(to, pitch, *from, end, rows, columns, dtype)
  EACH_SMALL_TYPE(from->dtype, WIDEN)
#undef WIDEN
}

INLINE ints clamped(ints packed, int32_t lowest, int32_t highest, uint32_t dtype) {
#define CLAMPED(vector, element)                                                                               \
  AS(ints, __builtin_elementwise_min(__builtin_elementwise_max(AS(vector, packed), (vector)(element)lowest), \
                                     (vector)(element)highest))
  if (qk_element_size(dtype) == 1) return dtype == QK_UINT8 ? CLAMPED(uchars, uint8_t) : CLAMPED(chars, int8_t);
  return dtype == QK_UINT16 ? CLAMPED(ushorts, uint16_t) : CLAMPED(shorts, int16_t);
#undef CLAMPED
}

enum { UNSCALED, ONE_SCALE, COLUMN_SCALES };

/* Finishes up to a vector of output, from `vectors` of sums. */
INLINE void requantize_vector(const qk_requantization *r, size_t column, const int32_t *sums, size_t pitch, char *out,
                              ptrdiff_t out_pitch, size_t rows, size_t bytes, size_t vectors, uint32_t dtype,
                              int scales) {
  ints multipliers[4], offsets[4];
  UNROLLED for (size_t v = 0; v < vectors; v++) {
    const size_t at = column + v * LANES;
    if (scales) multipliers[v] = scales == COLUMN_SCALES ? load_vector(r->multipliers + at) : (ints)*r->multipliers;
    offsets[v] = scales == COLUMN_SCALES ? load_vector(r->offsets + at) : (ints)*r->offsets;
  }
  const int32_t shift = r->shift & 31, fraction_bits = r->fraction_bits & 31, lowest = r->lowest, highest = r->highest;
  _Pragma("nounroll") for (; rows; rows--, sums += pitch, out += out_pitch) {
    ints x[4] = {0, 0, 0, 0};
    UNROLLED for (size_t v = 0; v < vectors; v++) {
      x[v] = ALIGNED(sums + v * LANES);
      if (scales) x[v] = multiply_high(x[v] << shift, multipliers[v]);
      x[v] = (x[v] + offsets[v]) >> fraction_bits;
    }
    store_bytes(out, clamped(saturated(x, dtype), lowest, highest, dtype), bytes);
  }
}

INLINE void requantize_rows(const qk_requantization *r, const int32_t *sums, size_t pitch, const qk_view *view,
                            size_t rows, size_t columns, uint32_t dtype, int scales) {
  enum { BAND_ROWS = 16 }; /* So few that the output's cache lines stay while they are filled. */
  const size_t size = qk_element_size(dtype), step = VECTOR_BYTES / size;
  const ptrdiff_t out_pitch = view->row_stride * (ptrdiff_t)size;
  for (size_t row = 0; row < rows; row += BAND_ROWS) {
    char *out = (char *)view->data + view->offset * (ptrdiff_t)size + (ptrdiff_t)row * out_pitch;
    const size_t band = qk_min(rows - row, BAND_ROWS);
    size_t column = 0;
#define FINISH(bytes, vectors) \
  requantize_vector(r, column, sums + row * pitch + column, pitch, out + column * size, out_pitch, band, bytes, vectors, dtype, scales)
    for (; column + step <= columns; column += step) FINISH(VECTOR_BYTES, 4 / size);
    if (size == 1 && column + 2 * LANES <= columns) FINISH(2 * LANES, 2), column += 2 * LANES;
    if (column + LANES <= columns) FINISH(LANES * size, 1), column += LANES;
    if (column < columns) FINISH((columns - column) * size, 1);
#undef FINISH
  }
}

static void requantize(const qk_requantization *r, const int32_t *sums, size_t pitch, const qk_view *out, size_t rows,
                       size_t columns) {
#define REQUANTIZE(dtype)                                                                          \
  if (!r->multipliers) requantize_rows(r, sums, pitch, out, rows, columns, dtype, UNSCALED);       \
  else if (!r->per_column) requantize_rows(r, sums, pitch, out, rows, columns, dtype, ONE_SCALE); \
  else requantize_rows(r, sums, pitch, out, rows, columns, dtype, COLUMN_SCALES)
  EACH_SMALL_TYPE(out->dtype, REQUANTIZE)
#undef REQUANTIZE
}
