/* For any processor: the compiler maps these short vectors to what there is, or to scalars. */
#include "isa.h"

#ifndef __HVX__
#define ISA portable
#define LANES 4
#define NATIVE_HALF 0
#define NATIVE_FMA 0
#define TILE_ROWS 2
#define TILE_PANELS 1
#define WIDEN_ABOVE_ROWS 2
#include "vector/row.inc"
#endif
