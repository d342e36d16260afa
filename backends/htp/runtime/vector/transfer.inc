/* Between tensors and float32 rows in scratch memory. */

INLINE void widen_reals(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns, bool half) {
  const void *data = from->data;
  ptrdiff_t at = from->offset, row_stride = from->row_stride, stride = from->column_stride;
  for (size_t row = 0; row < rows; row++, to += pitch, at += row_stride) {
    if (stride == 0) {
      reals repeated = load_some(data, half, at, 0, 1).x;
      for (size_t i = 0; i < columns; i += LANES) store(to + i, repeated);
    } else if (stride == 1 && columns >= LANES) {
      /* The last vector overlaps the one before it, so that nothing is read past the row. */
      size_t last = columns - LANES;
      for (size_t i = 0; i < last; i += LANES) store(to + i, load_real(data, half, at + (ptrdiff_t)i));
      if (columns % LANES) store(to + columns / LANES * LANES, splat(0)); /* Stale padding may be slow subnormals. */
      store(to + last, load_real(data, half, at + (ptrdiff_t)last));
    } else {
      size_t i = 0;
      for (; i + LANES <= columns; i += LANES) store(to + i, load_some(data, half, at + (ptrdiff_t)i * stride, stride, LANES));
      if (i < columns) store(to + i, load_some(data, half, at + (ptrdiff_t)i * stride, stride, columns - i));
    }
  }
}

INLINE void widen_others(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns, uint32_t dtype) {
  const void *data = from->data;
  ptrdiff_t at = from->offset, row_stride = from->row_stride, stride = from->column_stride;
  for (size_t row = 0; row < rows; row++, to += pitch, at += row_stride)
    for (size_t i = 0; i < columns; i++) to[i] = qk_get_float(data, dtype, at + (ptrdiff_t)i * stride);
}

static void widen(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns) {
  if (!columns) return;
  switch (from->dtype) {
    case QK_FLOAT16: widen_reals(to, pitch, from, rows, columns, true); break;
    case QK_FLOAT32: widen_reals(to, pitch, from, rows, columns, false); break;
    case QK_BOOL: widen_others(to, pitch, from, rows, columns, QK_BOOL); break;
    case QK_INT8: widen_others(to, pitch, from, rows, columns, QK_INT8); break;
    case QK_UINT8: widen_others(to, pitch, from, rows, columns, QK_UINT8); break;
    default: widen_others(to, pitch, from, rows, columns, from->dtype);
  }
}

INLINE void narrow_row(void *data, ptrdiff_t at, const float *from, size_t columns, bool half) {
  if (columns < LANES) {
    halves narrow = to_halves(load(from));
    for (ptrdiff_t i = 0; i < (ptrdiff_t)columns; i++) {
      if (half) ((uint16_t *)data)[at + i] = narrow[i];
      else ((float *)data)[at + i] = from[i];
    }
    return;
  }
  ptrdiff_t last = (ptrdiff_t)columns - LANES;
  for (ptrdiff_t i = 0; i < last; i += LANES) store_real(data, half, at + i, load(from + i));
  store_real(data, half, at + last, load(from + last));
}

/* To a float type or bool. */
static void narrow(const qk_view *to, const float *from, size_t pitch, size_t rows, size_t columns) {
  void *data = to->data;
  uint32_t dtype = to->dtype;
  ptrdiff_t at = to->offset;
  for (size_t row = 0; row < rows; row++, from += pitch, at += to->row_stride) {
    if (dtype == QK_FLOAT16) narrow_row(data, at, from, columns, true);
    else if (dtype == QK_FLOAT32) narrow_row(data, at, from, columns, false);
    else if (dtype == QK_FLOAT64) for (size_t i = 0; i < columns; i++) ((double *)data + at)[i] = from[i];
    else for (size_t i = 0; i < columns; i++) ((uint8_t *)data + at)[i] = from[i] != 0;
  }
}
