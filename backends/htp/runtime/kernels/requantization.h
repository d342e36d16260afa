/* How an integer primitive turns its sums into its output. */
#ifndef QK_REQUANTIZATION_H
#define QK_REQUANTIZATION_H

#include "step.h"

static inline int32_t qk_read_int32(qk_reader *reader) {
  return (int32_t)qk_read_between(reader, INT32_MIN, INT32_MAX);
}

/* A value of a small integer type. Any other type is a fault. */
static inline int32_t qk_read_element(qk_reader *reader, uint32_t dtype) {
  if (!qk_expect(reader, qk_is_small_integer(dtype))) return 0;
  const int32_t lowest = qk_lowest_of(dtype);
  return (int32_t)qk_read_between(reader, lowest, lowest + (1 << 8 * qk_element_size(dtype)) - 1);
}

static inline const char *qk_end_of(const qk_tensor *tensor) {
  return (const char *)tensor->data + tensor->count * qk_element_size(tensor->dtype);
}

/* Four bytes of copies of an element. */
static inline uint32_t qk_repeated(uint32_t dtype, int32_t value) {
  return qk_element_size(dtype) == 1 ? (uint8_t)value * 0x01010101u : (uint16_t)value * 0x00010001u;
}

/* Fills scratch->padding with what lies outside an image. */
static inline void qk_fill_padding(const qk_integer_isa *isa, uint32_t dtype, int32_t value,
                                   qk_integer_scratch *scratch) {
  isa->fill(scratch->padding, qk_repeated(dtype, value), sizeof scratch->padding);
}

/* Parameters: the shift; the fraction's bits; the lowest and the highest output. `scales` holds int32 multipliers and
 * then offsets: one of each, or `columns` of each. */
static inline qk_requantization qk_read_requantization(qk_reader *reader, const qk_tensor *scales, size_t columns,
                                                       int32_t least_shift, uint32_t out_dtype) {
  qk_requantization r = {.per_column = scales->count != 2};
  r.shift = (int32_t)qk_read_between(reader, least_shift, 31);
  r.fraction_bits = (int32_t)qk_read_between(reader, 0, 31);
  r.lowest = qk_read_element(reader, out_dtype);
  r.highest = qk_read_element(reader, out_dtype);
  if (qk_expect(reader, qk_holds(scales, QK_INT32, r.per_column ? 2 * columns : 2)) && scales->data)
    r.multipliers = scales->data, r.offsets = r.multipliers + scales->count / 2;
  return r;
}

/* The same, from a column on. */
static inline qk_requantization qk_requantization_at(qk_requantization r, size_t column) {
  if (r.per_column) r.multipliers += column, r.offsets += column;
  return r;
}

#endif
