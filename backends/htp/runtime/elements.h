/* One element at a time, in any type: for the edges of vector loops, and for kernels that are never hot. */
#ifndef QK_ELEMENTS_H
#define QK_ELEMENTS_H

#include "base.h"
#include "qnnkit_half.h"

/* For Hexagon, the compiler turns `a > b ? a : b` into an instruction that drops NaN. This gives `x` its NaN back. */
#ifdef __hexagon__
#define QK_KEEPING_NAN(x, choice) ((x) != (x) ? (x) : (choice))
#else
#define QK_KEEPING_NAN(x, choice) (choice)
#endif

/* A uint64 comes back as its bits. */
static inline int64_t qk_get_integer(const void *data, uint32_t dtype, ptrdiff_t i) {
  switch (dtype) {
    case QK_INT8: return ((const int8_t *)data)[i];
    case QK_INT16: return ((const int16_t *)data)[i];
    case QK_INT32: return ((const int32_t *)data)[i];
    case QK_BOOL: return ((const uint8_t *)data)[i] != 0;
    case QK_UINT8: return ((const uint8_t *)data)[i];
    case QK_UINT16:
    case QK_FLOAT16: return ((const uint16_t *)data)[i];
    case QK_UINT32:
    case QK_FLOAT32: return ((const uint32_t *)data)[i];
    default: return ((const int64_t *)data)[i];
  }
}

static inline void qk_set_integer(void *data, uint32_t dtype, ptrdiff_t i, int64_t value) {
  switch (qk_element_size(dtype)) {
    case 1: ((uint8_t *)data)[i] = (uint8_t)value; break;
    case 2: ((uint16_t *)data)[i] = (uint16_t)value; break;
    case 4: ((uint32_t *)data)[i] = (uint32_t)value; break;
    default: ((int64_t *)data)[i] = value;
  }
}

static inline float qk_get_float(const void *data, uint32_t dtype, ptrdiff_t i) {
  switch (dtype) {
    case QK_FLOAT16: return qk_float_from_half(((const uint16_t *)data)[i]);
    case QK_FLOAT32: return ((const float *)data)[i];
    case QK_FLOAT64: return (float)((const double *)data)[i];
    case QK_UINT64: return (float)((const uint64_t *)data)[i];
    default: return (float)qk_get_integer(data, dtype, i);
  }
}

/* A key whose signed order is the elements' order. The zeros are equal, and NaN is above everything. */
static inline int64_t qk_get_rank(const void *data, uint32_t dtype, ptrdiff_t i) {
  if (!qk_is_real(dtype)) return qk_get_integer(data, dtype, i) ^ (dtype == QK_UINT64 ? INT64_MIN : 0);
  const int64_t sign = dtype == QK_FLOAT16 ? 0x8000 : 0x80000000, infinity = dtype == QK_FLOAT16 ? 0x7c00 : 0x7f800000;
  const int64_t stored = qk_get_integer(data, dtype, i), magnitude = stored & ~sign;
  return magnitude > infinity ? INT64_MAX : stored & sign ? -magnitude : magnitude;
}

/* The step of a reduction, for QK_FOLD_SUM to QK_FOLD_MIN. NaN spreads, and integers wrap. */
static inline float qk_fold_floats(uint32_t fold, float a, float b) {
  if (fold == QK_FOLD_SUM) return a + b;
  if (fold == QK_FOLD_PRODUCT) return a * b;
  return QK_KEEPING_NAN(b, (fold == QK_FOLD_MAX ? a > b : a < b) || a != a ? a : b);
}

static inline bool qk_less(uint32_t dtype, int64_t a, int64_t b) {
  return dtype == QK_UINT64 ? (uint64_t)a < (uint64_t)b : a < b;
}

static inline int64_t qk_fold_integers(uint32_t fold, uint32_t dtype, int64_t a, int64_t b) {
  if (fold == QK_FOLD_SUM) return (int64_t)((uint64_t)a + (uint64_t)b);
  if (fold == QK_FOLD_PRODUCT) return (int64_t)((uint64_t)a * (uint64_t)b);
  return qk_less(dtype, a, b) == (fold == QK_FOLD_MIN) ? a : b;
}

static inline float qk_fold_identity(uint32_t fold) {
  return fold == QK_FOLD_SUM ? 0 : fold == QK_FOLD_PRODUCT ? 1 : fold == QK_FOLD_MAX ? -QK_INFINITY : QK_INFINITY;
}

/* Truncates towards zero and saturates at the type's limits. NaN gives 0. */
static inline int64_t qk_integer_from_float(float real, uint32_t dtype) {
  unsigned bits = 8 * (unsigned)qk_element_size(dtype) - qk_is_signed(dtype);
  float limit = qk_float_from_bits((127 + bits) << 23);
  int64_t highest = (int64_t)(UINT64_MAX >> (64 - bits));
  if (real >= limit) return highest;
  if (real > 0) return dtype == QK_UINT64 ? (int64_t)(uint64_t)real : (int64_t)real;
  return real != real || !qk_is_signed(dtype) ? 0 : real <= -limit ? ~highest : (int64_t)real;
}

/* Reads an index into an axis of `size` entries, counting a negative one from the end. False: out of range. */
static inline bool qk_get_index(const qk_tensor *indices, size_t i, size_t size, size_t *index) {
  int64_t value = qk_get_integer(indices->data, indices->dtype, (ptrdiff_t)i);
  if (value < 0 && qk_is_signed(indices->dtype)) value += (int64_t)size;
  *index = (size_t)value;
  return (uint64_t)value < size;
}

#endif
