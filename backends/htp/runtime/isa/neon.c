/* Any arm64 processor: a 6 x 16 tile fills 24 of the 32 registers. Converting float16 needs no extension. */
#include "isa.h"

#ifdef __aarch64__
#define ISA neon
#define LANES 4
#define NATIVE_HALF 1
#define NATIVE_FMA 1
#define TILE_ROWS 6
#define TILE_PANELS 1
#define WIDEN_ABOVE_ROWS 12
#include "vector/row.inc"
#endif
