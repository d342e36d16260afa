/* Hexagon: the casts and copies in integer HVX, and all arithmetic in scalars. */
#include "hvx.h"

#include "isa.h"

#ifdef __HVX__
enum { VECTOR_BYTES = 128, HALVES = VECTOR_BYTES / 2 };

/* Tensors are aligned only to their elements. */
typedef char vector_bytes __attribute__((ext_vector_type(VECTOR_BYTES), aligned(1)));
typedef uint16_t vector_halves __attribute__((ext_vector_type(HALVES), aligned(2)));
typedef int32_t vector_words __attribute__((ext_vector_type(HALVES), aligned(4)));

size_t qk_hvx_copy(char *to, const char *from, size_t count) {
  size_t done = 0;
  for (; count - done >= VECTOR_BYTES; done += VECTOR_BYTES)
    *(vector_bytes *)(to + done) = *(const vector_bytes *)(from + done);
  return done;
}

size_t qk_hvx_widen(float *to, const uint16_t *from, size_t count) {
  size_t done = 0;
  for (; count - done >= HALVES; done += HALVES) {
    vector_words half = __builtin_convertvector(*(const vector_halves *)(from + done), vector_words);
    vector_words magnitude = half & 0x7fff;
    /* A subnormal is shifted until its leading one stands where a normal number's hidden one would. */
    vector_words shift = __builtin_elementwise_max(__builtin_elementwise_clzg(magnitude | 1) - 21, (vector_words)0);
    vector_words bias = magnitude >= 0x7c00 ? (vector_words)224 : 112 - shift;
    vector_words wide = magnitude == 0 ? magnitude : (magnitude << shift << 13) + (bias << 23);
    *(vector_words *)(to + done) = wide | half >> 15 << 31;
  }
  return done;
}

size_t qk_hvx_narrow(uint16_t *to, const float *from, size_t count) {
  size_t done = 0;
  for (; count - done >= HALVES; done += HALVES) {
    vector_words wide = *(const vector_words *)(from + done), magnitude = wide & 0x7fffffff, exponent = magnitude >> 23;
    /* A subnormal result keeps its leading one, and loses one more bit for each step of the exponent. */
    vector_words digits = exponent > 112 ? magnitude - (112 << 23) : (magnitude & 0x7fffff) | 0x800000;
    vector_words lost =
        __builtin_elementwise_min(__builtin_elementwise_max(126 - exponent, (vector_words)13), (vector_words)25);
    vector_words rounded = (digits + ((vector_words)1 << (lost - 1)) - 1 + (digits >> lost & 1)) >> lost;
    vector_words half =
        magnitude > 0x7f800000 ? (vector_words)0x7e00 : __builtin_elementwise_min(rounded, (vector_words)0x7c00);
    *(vector_halves *)(to + done) = __builtin_convertvector(half | (wide >> 16 & 0x8000), vector_halves);
  }
  return done;
}

#define ISA hvx
#define LANES 1
#define NATIVE_HALF 0
#define NATIVE_FMA 0
#define TILE_ROWS 1
#define TILE_PANELS 1
#define WIDEN_ABOVE_ROWS 0
#include "vector/row.inc"
#endif
