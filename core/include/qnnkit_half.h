/* IEEE float16, held as its 16 bits, for kernels on processors and compilers that have no such type. */
#ifndef QNNKIT_HALF_H
#define QNNKIT_HALF_H

#include <stdint.h>

static inline float qk_float_from_bits(uint32_t bits) {
  float real;
  __builtin_memcpy(&real, &bits, sizeof real);
  return real;
}

static inline uint32_t qk_bits_of_float(float real) {
  uint32_t bits;
  __builtin_memcpy(&bits, &real, sizeof bits);
  return bits;
}

static inline float qk_float_from_half(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fff;
  if (magnitude < 0x400) return qk_float_from_bits(sign | qk_bits_of_float((float)magnitude / (1 << 24)));
  return qk_float_from_bits(sign | ((magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23)));
}

/* Rounds to nearest, ties to even. Subnormals are kept, and overflow gives infinity. */
static inline uint16_t qk_half_from_float(float real) {
  uint32_t sign = qk_bits_of_float(real) >> 16 & 0x8000, bits = qk_bits_of_float(real) & 0x7fffffff;
  float magnitude = qk_float_from_bits(bits);
  if (!(magnitude < 65520.0f)) return (uint16_t)(sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00));
  /* Beside 0.5, a float32's last bit is worth a float16 subnormal's, so the addition does the rounding. */
  if (bits < 113u << 23) return (uint16_t)(sign | (qk_bits_of_float(magnitude + 0.5f) - qk_bits_of_float(0.5f)));
  return (uint16_t)(sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

#endif
