/* For any processor: the compiler maps these short vectors to what there is, or to scalars. */
#include "integer_isa.h"

#ifndef __HVX__
#define ISA portable
#define LANES 4
#define NATIVE_HALF 0
#define NATIVE_FMA 0
#include "vector/integer/types.inc"

#define TILE_ROWS 2
#define TILE_VECTORS 2
#define BYTE_DOT NO_BYTE_DOT
#include "vector/integer/row.inc"
#endif
