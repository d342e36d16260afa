/* Hexagon's HVX: a vector is a whole panel's quad, and one instruction does 128 multiplications. */
#include "integer_isa.h"

#ifdef __HVX__
#define ISA hvx
#define LANES 32
#define NATIVE_HALF 0
#define NATIVE_FMA 0
#include "vector/integer/types.inc"

typedef int32_t hvx_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t hvx_pair __attribute__((vector_size(2 * VECTOR_BYTES)));
#define HVX(name, ...) __builtin_HEXAGON_V6_##name##_128B(__VA_ARGS__)
#define V(vector) AS(hvx_vector, vector)

#define TILE_ROWS 16
#define TILE_VECTORS 1
/* Beside a scalar register, which lets two multiplications share a packet, a vector's bytes must be unsigned. */
#define BYTE_DOT BIASED_BYTE_DOT
#define dot4(sums, weights, a) AS(ints, HVX(vrmpybus_acc, V(sums), V((weights) ^ (int32_t)0x80808080), a))
#define add_bytes(sums, x) AS(ints, HVX(vrmpybusv_acc, V(sums), V((ints)0x01010101), V(x)))
/* It saturates at 32 bits, which the sums of one block of K cannot reach. */
#define dot2(sums, weights, a) AS(ints, HVX(vdmpyhsat_acc, V(sums), V(weights), a))
#define multiply_bytes(x, weights) AS(ints, HVX(vmpyiewuh, V(weights), V(x)))

/* The sum, in every lane. */
INLINE ints total_of_lanes(ints x) {
  EACH_HALVING(distance) x += AS(ints, HVX(vror, V(x), 4 * distance));
  return x;
}

#define multiply_high multiply_high
INLINE ints multiply_high(ints x, ints multiplier) {
  return AS(ints, HVX(vmpyowh_sacc, HVX(vmpyewuh, V(x), V(multiplier)), V(x), V(multiplier)));
}

INLINE hvx_vector *aligned_below(const char *address) { return (hvx_vector *)((uintptr_t)address & -VECTOR_BYTES); }

/* An aligned vector lies within one page, so it can be read if any of its bytes can. */
#define load_bytes load_bytes
INLINE ints load_bytes(const char *from, size_t available) {
  const char *last = from + qk_min(available, VECTOR_BYTES) - 1;
  return AS(ints, HVX(valignb, *aligned_below(last), *aligned_below(from), (int)(uintptr_t)from));
}

#define store_bytes store_bytes
INLINE void store_bytes(char *to, ints x, size_t count) {
  if (count >= VECTOR_BYTES) return store_vector(to, x);
  const int begin = (int)((uintptr_t)to % VECTOR_BYTES), end = begin + (int)count;
  const hvx_vector turned = HVX(vlalignb, V(x), V(x), begin);
  const int first_end = end > VECTOR_BYTES ? VECTOR_BYTES : end;
  HVX(vS32b_qpred_ai, HVX(pred_and_n, HVX(pred_scalar2v2, first_end), HVX(pred_scalar2, begin)), aligned_below(to),
      turned);
  if (end > VECTOR_BYTES) HVX(vS32b_qpred_ai, HVX(pred_scalar2, end), aligned_below(to) + 1, turned);
}

#define load_ints load_ints
INLINE ints load_ints(const char *from, uint32_t dtype, size_t available) {
  hvx_vector x = V(load_bytes(from, qk_min(available, LANES * qk_element_size(dtype))));
  if (qk_element_size(dtype) == 1) x = HVX(lo, dtype == QK_UINT8 ? HVX(vunpackub, x) : HVX(vunpackb, x));
  return AS(ints, HVX(lo, qk_is_signed(dtype) ? HVX(vunpackh, x) : HVX(vunpackuh, x)));
}

#define saturated saturated
INLINE ints saturated(const ints *x, uint32_t dtype) {
  if (dtype == QK_UINT16) return AS(ints, HVX(vpackwuh_sat, V(x[1]), V(x[0])));
  const hvx_vector first = HVX(vpackwh_sat, V(x[1]), V(x[0]));
  if (dtype == QK_INT16) return AS(ints, first);
  const hvx_vector second = HVX(vpackwh_sat, V(x[3]), V(x[2]));
  return AS(ints, dtype == QK_UINT8 ? HVX(vpackhub_sat, second, first) : HVX(vpackhb_sat, second, first));
}

#define split_parity split_parity
INLINE void split_parity(ints first, ints second, ints *even, ints *odd) {
  *even = AS(ints, HVX(vpackeh, V(second), V(first))), *odd = AS(ints, HVX(vpackoh, V(second), V(first)));
}

/* Each lookup covers 32 entries, of a table whose two halves are interleaved. */
#define look_up_vectors look_up_vectors
static size_t look_up_vectors(uint8_t *to, const uint8_t *from, const uint8_t *table, size_t count) {
  const hvx_vector tables[] = {HVX(vshuffb, V(load_vector(table))), HVX(vshuffb, V(load_vector(table + VECTOR_BYTES)))};
  for (size_t done = 0; done < count; done += VECTOR_BYTES) {
    const hvx_vector index = V(load_bytes((const char *)from + done, count - done));
    hvx_vector found = HVX(vlutvvb, index, tables[0], 0);
    UNROLLED for (int i = 1; i < 8; i++) found = HVX(vlutvvb_oracc, found, index, tables[i / 4], i);
    store_bytes((char *)to + done, AS(ints, found), count - done);
  }
  return count;
}

#include "vector/integer/row.inc"
#endif
