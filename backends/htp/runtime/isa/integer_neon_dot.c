/* arm64 with dot products of bytes. */
#include "integer_isa.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define ISA neon_dot
#define LANES 4
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#include "vector/integer/types.inc"

#include "vector/integer/neon.inc"

#define BYTE_DOT SIGNED_BYTE_DOT
#define dot4(sums, weights, a) \
  AS(ints, vdotq_s32(AS(int32x4_t, sums), AS(int8x16_t, weights), vreinterpretq_s8_s32(vdupq_n_s32(a))))
#include "vector/integer/row.inc"
#pragma clang attribute pop
#endif
