/* The integer instructions of elementwise programs: plain loops, which the compiler turns into vectors. */

OUT_OF_LINE void load_integers(int64_t *to, size_t pitch, const qk_view *from, size_t rows, size_t columns) {
  const qk_view view = *from;
  for (size_t row = 0; row < rows; row++, to += pitch) {
    const ptrdiff_t at = view.offset + (ptrdiff_t)row * view.row_stride;
#define EACH(expression) for (ptrdiff_t i = 0; i < (ptrdiff_t)columns; i++) to[i] = expression
    if (view.dtype == QK_ABSENT) EACH(at + i * view.column_stride);
    else if (view.dtype == QK_INT32) EACH(((const int32_t *)view.data)[at + i * view.column_stride]);
    else if (view.dtype == QK_INT64) EACH(((const int64_t *)view.data)[at + i * view.column_stride]);
    else EACH(qk_get_integer(view.data, view.dtype, at + i * view.column_stride));
#undef EACH
  }
}

OUT_OF_LINE void store_integers(const qk_view *to, const int64_t *from, size_t pitch, size_t rows, size_t columns) {
  const qk_view view = *to;
  for (size_t row = 0; row < rows; row++, from += pitch) {
    const ptrdiff_t at = view.offset + (ptrdiff_t)row * view.row_stride;
#define EACH(type) for (size_t i = 0; i < columns; i++) ((type *)view.data + at)[i] = (type)from[i]
    switch (qk_element_size(view.dtype)) {
      case 1: EACH(uint8_t); break;
      case 2: EACH(uint16_t); break;
      case 4: EACH(uint32_t); break;
      default: EACH(int64_t);
    }
#undef EACH
  }
}

/* Arithmetic is done on the unsigned bits, where wrapping is defined. */
static uint64_t quotient(uint32_t dtype, uint64_t a, uint64_t b) {
  if (b == 0) return 0;
  if (dtype == QK_UINT64) return a / b;
  return (int64_t)b == -1 ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t power(uint32_t dtype, uint64_t base, uint64_t exponent) {
  /* A negative power of anything but 1 and -1 is a fraction, which truncates to 0. */
  if (qk_less(dtype, (int64_t)exponent, 0) && base != 1 && (int64_t)base != -1) return 0;
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

static int64_t wrapped(uint64_t value, unsigned spare_bits, bool is_signed) {
  return is_signed ? (int64_t)(value << spare_bits) >> spare_bits : (int64_t)(value << spare_bits >> spare_bits);
}

OUT_OF_LINE void compute_integers(const qk_instruction *instruction, qk_register *restrict result, const void *a,
                                  const void *b, const void *c, size_t count) {
  const uint32_t dtype = (uint32_t)instruction->immediate;
  const unsigned spare_bits = 64 - 8 * (unsigned)qk_element_size(dtype);
  const uint64_t *x = a, *y = b, *z = c;
  const float *real = a;
  const bool is_signed = qk_is_signed(dtype);
#define EACH(member, expression)                                     \
  for (size_t i = 0; i < count; i++) result->member[i] = expression; \
  break
#define WRAPPED(expression) EACH(integer, wrapped(expression, spare_bits, is_signed))
  switch (instruction->op) {
    case QK_OP_FROM_INT: EACH(real, dtype == QK_UINT64 ? (float)x[i] : (float)(int64_t)x[i]);
    case QK_OP_EQUAL_INTS: EACH(real, x[i] == y[i]);
    case QK_OP_LESS_INTS: EACH(real, qk_less(dtype, (int64_t)x[i], (int64_t)y[i]));
    case QK_OP_INT_FROM_FLOAT: EACH(integer, qk_integer_from_float(real[i], dtype));
    case QK_OP_INT_WRAP: WRAPPED(x[i]);
    case QK_OP_INT_ADD: WRAPPED(x[i] + y[i]);
    case QK_OP_INT_SUBTRACT: WRAPPED(x[i] - y[i]);
    case QK_OP_INT_MULTIPLY: WRAPPED(x[i] * y[i]);
    case QK_OP_INT_DIVIDE: WRAPPED(quotient(dtype, x[i], y[i]));
    case QK_OP_INT_REMAINDER: WRAPPED(y[i] ? x[i] - quotient(dtype, x[i], y[i]) * y[i] : 0);
    case QK_OP_INT_POWER: WRAPPED(power(dtype, x[i], y[i]));
    case QK_OP_INT_SELECT: WRAPPED(real[i] != 0 ? y[i] : z[i]);
  }
#undef EACH
#undef WRAPPED
}
