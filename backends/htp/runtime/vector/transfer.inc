/* Between tensors and float32 rows in scratch memory. */

static void widen_squares(float *to, size_t pitch, qk_view from, size_t rows, size_t columns) {
  for (size_t row = 0; columns % LANES && row < rows; row++) store(to + row * pitch + columns / LANES * LANES, splat(0));
  if (from.dtype == QK_FLOAT32) return move(to, pitch, &from, rows, columns);
  OVERLAPPING(row, rows) OVERLAPPING(column, columns) {
    bits square[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i++) {
      ptrdiff_t at = from.offset + (ptrdiff_t)row + (ptrdiff_t)(column + i) * from.column_stride;
      square[i] = AS(bits, load_real(from.data, true, at));
    }
    transpose(square);
    UNROLLED for (size_t i = 0; i < LANES; i++) store(to + (row + i) * pitch + column, AS(reals, square[i]));
  }
}

INLINE void widen_reals(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns, bool half) {
  if (by_squares(from, rows, columns)) return widen_squares(to, pitch, *from, rows, columns);
  const void *data = from->data;
  ptrdiff_t at = from->offset, row_stride = from->row_stride, stride = from->column_stride;
  size_t row = 0;
  if (stride == 1 && columns < LANES && row_stride > 0) {
    /* A short row is read as a whole vector, where the later rows show that the tensor goes on. */
    const ptrdiff_t end = at + (ptrdiff_t)(rows - 1) * row_stride + (ptrdiff_t)columns;
    for (; at + LANES <= end; row++, to += pitch, at += row_stride)
      store(to, first_lanes(columns) ? load_real(data, half, at) : splat(0));
  }
  for (; row < rows; row++, to += pitch, at += row_stride) {
    if (stride == 0) {
      reals repeated = load_some(data, half, at, 0, 1).x;
      for (size_t i = 0; i < columns; i += LANES) store(to + i, repeated);
    } else if (stride == 1 && columns >= LANES) {
      /* The last vector overlaps the one before it, so that nothing is read past the row. */
      size_t last = columns - LANES;
      size_t done = half ? qk_hvx_widen(to, (const uint16_t *)data + at, columns)
                         : qk_hvx_copy((char *)to, (const char *)((const float *)data + at), 4 * columns) / 4;
      for (size_t i = done; i < last; i += LANES) store(to + i, load_real(data, half, at + (ptrdiff_t)i));
      if (columns % LANES) store(to + columns / LANES * LANES, splat(0)); /* Stale padding may be slow subnormals. */
      store(to + last, load_real(data, half, at + (ptrdiff_t)last));
    } else {
      size_t i = 0;
      for (; i + LANES <= columns; i += LANES)
        store(to + i, load_some(data, half, at + (ptrdiff_t)i * stride, stride, LANES));
      if (i < columns) store(to + i, load_some(data, half, at + (ptrdiff_t)i * stride, stride, columns - i));
    }
  }
}

INLINE void widen_others(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns, uint32_t dtype) {
  const void *data = from->data;
  ptrdiff_t at = from->offset, row_stride = from->row_stride, stride = from->column_stride;
  for (size_t row = 0; row < rows; row++, to += pitch, at += row_stride) {
    size_t i = 0;
#define EACH_VECTOR(type)                                                                 \
  for (; i + LANES <= columns; i += LANES) {                                              \
    typedef type elements __attribute__((ext_vector_type(LANES), aligned(sizeof(type)))); \
    store(to + i, CONVERT(reals, *(const elements *)((const type *)data + at + i)));      \
  }
    if (stride == 1 && dtype == QK_UINT8) EACH_VECTOR(uint8_t)
    if (stride == 1 && dtype == QK_INT8) EACH_VECTOR(int8_t)
    if (stride == 1 && dtype == QK_UINT16) EACH_VECTOR(uint16_t)
    if (stride == 1 && dtype == QK_INT16) EACH_VECTOR(int16_t)
#undef EACH_VECTOR
    for (; i < columns; i++) to[i] = qk_get_float(data, dtype, at + (ptrdiff_t)i * stride);
  }
}

static void widen(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns) {
  if (!rows || !columns) return;
  switch (from->dtype) {
    case QK_FLOAT16: widen_reals(to, pitch, from, rows, columns, true); break;
    case QK_FLOAT32: widen_reals(to, pitch, from, rows, columns, false); break;
    case QK_BOOL: widen_others(to, pitch, from, rows, columns, QK_BOOL); break;
    case QK_INT8: widen_others(to, pitch, from, rows, columns, QK_INT8); break;
    case QK_UINT8: widen_others(to, pitch, from, rows, columns, QK_UINT8); break;
    case QK_INT16: widen_others(to, pitch, from, rows, columns, QK_INT16); break;
    case QK_UINT16: widen_others(to, pitch, from, rows, columns, QK_UINT16); break;
    default: widen_others(to, pitch, from, rows, columns, from->dtype);
  }
}

INLINE void narrow_row(void *data, ptrdiff_t at, const float *from, size_t columns, bool half) {
  if (columns < LANES) {
    char stored[sizeof(reals)];
    const size_t size = half ? 2 : 4;
    store_real(stored, half, 0, load(from));
    return copy_little((char *)data + at * (ptrdiff_t)size, stored, columns * size);
  }
  ptrdiff_t last = (ptrdiff_t)columns - LANES;
  size_t done = half ? qk_hvx_narrow((uint16_t *)data + at, from, columns)
                     : qk_hvx_copy((char *)((float *)data + at), (const char *)from, 4 * columns) / 4;
  for (ptrdiff_t i = (ptrdiff_t)done; i < last; i += LANES) store_real(data, half, at + i, load(from + i));
  store_real(data, half, at + last, load(from + last));
}

INLINE void narrow_spaced(void *data, ptrdiff_t at, ptrdiff_t stride, const float *from, size_t columns) {
  for (size_t i = 0; i < columns; i += LANES) {
    uint16_t narrow[LANES];
    store_real(narrow, true, 0, load(from + i));
    for (size_t lane = 0; lane < qk_min(LANES, columns - i); lane++, at += stride)
      ((uint16_t *)data)[at] = narrow[lane];
  }
}

/* To a float type or bool. Only float16 may have gaps between its columns. */
static void narrow(const qk_view *to, const float *from, size_t pitch, size_t rows, size_t columns) {
  void *data = to->data;
  uint32_t dtype = to->dtype;
  ptrdiff_t at = to->offset;
  for (size_t row = 0; row < rows; row++, from += pitch, at += to->row_stride) {
    if (to->column_stride != 1) narrow_spaced(data, at, to->column_stride, from, columns);
    else if (dtype == QK_FLOAT16) narrow_row(data, at, from, columns, true);
    else if (dtype == QK_FLOAT32) narrow_row(data, at, from, columns, false);
    else if (dtype == QK_FLOAT64) for (size_t i = 0; i < columns; i++) ((double *)data + at)[i] = from[i];
    else for (size_t i = 0; i < columns; i++) ((uint8_t *)data + at)[i] = from[i] != 0;
  }
}

INLINE void saturate_rows(const qk_view view, const float *from, size_t pitch, size_t rows, size_t columns, size_t size) {
  typedef uint8_t lane_bytes __attribute__((ext_vector_type(LANES)));
  const float lowest = (float)qk_lowest_of(view.dtype), highest = lowest + (float)((1 << 8 * size) - 1);
  for (size_t row = 0; row < rows; row++, from += pitch) {
    const ptrdiff_t at = view.offset + (ptrdiff_t)row * view.row_stride;
    for (size_t i = 0; i < columns; i += LANES) {
      reals x = load(from + i);
      x = x == x ? x : splat(0);
      x = x > lowest ? x : splat(lowest);
      const ints whole = CONVERT(ints, x < highest ? x : splat(highest));
      const halves wide = CONVERT(halves, whole);
      const lane_bytes small = CONVERT(lane_bytes, whole);
      const char *elements = size == 1 ? (const char *)&small : (const char *)&wide;
      char *to = (char *)view.data + (at + (ptrdiff_t)i * view.column_stride) * (ptrdiff_t)size;
      if (view.column_stride == 1 && i + LANES <= columns) qk_copy(to, elements, LANES * size);
      else for (size_t lane = 0; lane < qk_min(LANES, columns - i); lane++)
        qk_copy(to + (ptrdiff_t)(lane * size) * view.column_stride, elements + lane * size, size);
    }
  }
}

/* QK_OP_INT_FROM_FLOAT and the store at once, for integers of 8 or 16 bits. */
OUT_OF_LINE void saturate(const qk_view *to, const float *from, size_t pitch, size_t rows, size_t columns) {
  if (qk_element_size(to->dtype) == 1) saturate_rows(*to, from, pitch, rows, columns, 1);
  else saturate_rows(*to, from, pitch, rows, columns, 2);
}
