/* Makes the row qk_integer_ISA. The including file defines what ../row.inc asks for ISA, LANES, NATIVE_HALF and
 * NATIVE_FMA, includes types.inc, and then defines:
 *
 *   TILE_ROWS, TILE_VECTORS  The sums that a GEMM keeps in registers.
 *   BYTE_DOT                 How it multiplies bytes: NO_BYTE_DOT, or `dot4` with one of types.inc's other kinds.
 *
 * It may also put a function of its own in the place of any in defaults.inc, by defining that name as a macro. */
#include "defaults.inc"

#include "transfer.inc"

#include "gemm.inc"
#include "pointwise.inc"
#include "sweep.inc"
#define HAS_WINOGRAD (BYTE_DOT == NO_BYTE_DOT || BYTE_DOT == SATURATING_BYTE_DOT)
#if HAS_WINOGRAD
#include "winograd.inc"
#endif
#ifndef __HVX__
#include "scaled_gemm.inc"
#endif

#define NAMED(isa) qk_integer_##isa
#define EXPANDED_NAME(isa) NAMED(isa)

const qk_integer_isa EXPANDED_NAME(ISA) = {
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .signed_bytes = BYTE_DOT == SIGNED_BYTE_DOT || BYTE_DOT == BIASED_BYTE_DOT,
    .prefers_bytes = prefers_bytes,
#if BYTE_DOT == SATURATING_BYTE_DOT
    .make_rows_safe = make_rows_safe,
#endif
    .copy = copy,
    .fill = fill,
    .stage = stage,
    .widen = widen,
    .unpack = unpack,
    .gemm = gemm,
    .correct = correct,
    .requantize = requantize,
    .sweep = sweep,
    .combine = combine,
    .look_up = look_up,
#if HAS_WINOGRAD
    .winograd = &winograd,
#endif
#ifndef __HVX__
    .scale_rows = scale_rows,
    .scaled_gemm = scaled_gemm,
#endif
};
