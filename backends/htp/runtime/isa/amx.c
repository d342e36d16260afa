/* x86 with AMX: four tiles of sums, two of A and two of B. AVX-512 feeds them. */
#include "tile_isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#pragma clang attribute push(                                                                                         \
    __attribute__((target(QK_X86_TARGET("avx512f,avx512dq,avx512bw,avx512vl,fma,f16c,amx-tile,amx-bf16,amx-int8")))), \
    apply_to = function)
#pragma clang attribute push(__attribute__((min_vector_width(512))), apply_to = function)
#include "vector/integer/types.inc"

#include "vector/functions.inc"

#include "vector/finish.inc"
#include "vector/tiles/registers.inc"

#include "vector/tiles/float_gemm.inc"
#include "vector/tiles/integer_gemm.inc"
#include "vector/tiles/scaled_gemm.inc"

const qk_tile_isa qk_tiles_amx = {gemm, split_int16, integer_gemm, scaled_gemm};
#pragma clang attribute pop
#pragma clang attribute pop
#endif
