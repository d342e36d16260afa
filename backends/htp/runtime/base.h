/* What all of the runtime shares. It is freestanding: of the C library it needs only memcpy and memset. */
#ifndef QK_BASE_H
#define QK_BASE_H

#include "qnnkit_plan.h"
#include "qnnkit_runtime.h"

#define QK_COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define QK_INFINITY __builtin_inff()
#define qk_copy __builtin_memcpy
#define qk_fill __builtin_memset

enum { QK_ALIGNMENT = 64 };

/* No size, stride or element count is larger, so sums of a few of them cannot overflow. */
#define QK_SIZE_LIMIT (sizeof(size_t) == 4 ? INT64_C(1) << 28 : INT64_C(1) << 48)

static inline size_t qk_min(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t qk_max(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t qk_ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t qk_round_up(size_t a, size_t b) { return qk_ceil_div(a, b) * b; }

static inline bool qk_is_signed(uint32_t dtype) { return dtype >> 8 == QK_INT8 >> 8; }
static inline bool qk_is_integer(uint32_t dtype) { return dtype != QK_ABSENT && dtype >> 8 <= QK_UINT8 >> 8; }
/* The types that arithmetic kernels take. */
static inline bool qk_is_real(uint32_t dtype) { return dtype == QK_FLOAT16 || dtype == QK_FLOAT32; }

/* Bytes in an element; 0 for a number that is not a type. */
static inline size_t qk_element_size(int64_t dtype) {
  switch (dtype) {
    case QK_INT8:
    case QK_UINT8:
    case QK_BOOL: return 1;
    case QK_INT16:
    case QK_UINT16:
    case QK_FLOAT16: return 2;
    case QK_INT32:
    case QK_UINT32:
    case QK_FLOAT32: return 4;
    case QK_INT64:
    case QK_UINT64:
    case QK_FLOAT64: return 8;
    default: return 0;
  }
}

/* The types that integer kernels take. */
static inline bool qk_is_small_integer(uint32_t dtype) { return qk_is_integer(dtype) && qk_element_size(dtype) <= 2; }
static inline int32_t qk_lowest_of(uint32_t small) {
  return small == QK_INT8 ? INT8_MIN : small == QK_INT16 ? INT16_MIN : 0;
}

#endif
