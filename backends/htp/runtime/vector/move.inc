/* Strided copies, which keep every bit. */

/* Whether a view runs down its columns, and is large enough to be read by squares and transposed in registers. */
INLINE bool by_squares(const qk_view *view, size_t rows, size_t columns) {
  return LANES > 1 && view->row_stride == 1 && view->column_stride && view->column_stride != 1 && rows >= LANES &&
         columns >= LANES;
}

/* For elements of two or four bytes. */
INLINE void move_squares(char *to, size_t pitch, qk_view from, size_t rows, size_t columns, size_t size) {
  OVERLAPPING(row, rows) OVERLAPPING(column, columns) {
    bits square[LANES];
    UNROLLED for (size_t i = 0; i < LANES; i++) {
      ptrdiff_t at = from.offset + (ptrdiff_t)row + (ptrdiff_t)(column + i) * from.column_stride;
      halves narrow = 0;
      qk_copy(size == 2 ? (void *)&narrow : &square[i], (const char *)from.data + at * (ptrdiff_t)size, LANES * size);
      if (size == 2) square[i] = CONVERT(bits, narrow);
    }
    transpose(square);
    UNROLLED for (size_t i = 0; i < LANES; i++) {
      halves narrow = CONVERT(halves, square[i]);
      qk_copy(to + ((row + i) * pitch + column) * size, size == 2 ? (void *)&narrow : &square[i], LANES * size);
    }
  }
}

/* Up to 64 bytes, with no call: two pieces that may overlap. */
INLINE void copy_little(char *to, const char *from, size_t bytes) {
  UNROLLED for (size_t piece = 32; piece; piece /= 2) {
    if (bytes < piece) continue;
    qk_copy(to, from, piece);
    qk_copy(to + bytes - piece, from + bytes - piece, piece);
    return;
  }
}

INLINE void move_elements(char *to, size_t pitch, qk_view from, size_t rows, size_t columns, size_t size) {
  if ((size == 2 || size == 4) && by_squares(&from, rows, columns))
    return move_squares(to, pitch, from, rows, columns, size);
  const char *origin = (const char *)from.data + from.offset * (ptrdiff_t)size;
  const size_t bytes = columns * size;
  for (size_t row = 0; row < rows; row++, to += pitch * size) {
    const char *source = origin + (ptrdiff_t)row * from.row_stride * (ptrdiff_t)size;
    if (from.column_stride != 1) {
      for (size_t i = 0; i < columns; i++)
        qk_copy(to + i * size, source + (ptrdiff_t)(i * size) * from.column_stride, size);
    } else if (bytes <= 64) {
      copy_little(to, source, bytes);
    } else {
      size_t done = qk_hvx_copy(to, source, bytes);
      qk_copy(to + done, source + done, bytes - done);
    }
  }
}

static void move(void *to, size_t pitch, const qk_view *from, size_t rows, size_t columns) {
  switch (qk_element_size(from->dtype)) {
    case 1: move_elements(to, pitch, *from, rows, columns, 1); break;
    case 2: move_elements(to, pitch, *from, rows, columns, 2); break;
    case 4: move_elements(to, pitch, *from, rows, columns, 4); break;
    case 8: move_elements(to, pitch, *from, rows, columns, 8); break;
  }
}
