/* Makes the row qk_isa_ISA of the table of inner loops. The including file defines:
 *
 *   ISA               Its name.
 *   LANES             Floats in a vector.
 *   NATIVE_HALF       Whether the processor converts float16.
 *   NATIVE_FMA        Whether it has a fused multiply-add.
 *   TILE_ROWS         The sums that a GEMM keeps in registers: rows,
 *   TILE_PANELS       and panels of columns.
 *   WIDEN_ABOVE_ROWS  With more rows than this, float16 weights are widened once instead of at each use. */
#include "isa/hvx.h"
#include "qnnkit_math.h"

#include "simd.inc"

#include "functions.inc"

#include "finish.inc"
#include "integers.inc"
#include "move.inc"
#include "transfer.inc"

#include "depthwise.inc"
#include "evaluate.inc"
#include "gemm.inc"
#include "rows.inc"
#include "sweep.inc"
#include "winograd.inc"

#define NAMED(isa) qk_isa_##isa
#define EXPANDED_NAME(isa) NAMED(isa)

const qk_isa EXPANDED_NAME(ISA) = {
    .tile_rows = TILE_ROWS,
    .has_big_cores = LANES == 16,
    .widen = widen,
    .move = move,
    .evaluate = evaluate,
    .finish = finish,
    .gemm = gemm,
    .dot = dot,
    .dequantize = dequantize,
    .sweep = sweep,
    .convolve_line = convolve_line,
    .normalize = normalize,
    .fold_row = fold_row,
    .fold_columns = fold_columns,
    .find_in_columns = find_in_columns,
    .transform_filter = transform_filter,
    .transform_patch = transform_patch,
    .restore_patch = restore_patch,
};
