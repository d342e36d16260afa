/* Any arm64 processor: both operands are widened to int16. */
#include "integer_isa.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define ISA neon
#define LANES 4
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#include "vector/integer/types.inc"

#include "vector/integer/neon.inc"

#define BYTE_DOT NO_BYTE_DOT
#include "vector/integer/row.inc"
#endif
