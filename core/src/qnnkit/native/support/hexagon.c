/* The arithmetic for which the compiler calls a library on Hexagon. */
#include <stdint.h>

typedef struct division {
  uint64_t quotient, remainder;
} division;

static inline division divide(uint64_t dividend, uint64_t divisor) {
  division result = {0, dividend};
  if (!divisor || divisor > dividend) return result;
  for (int shift = __builtin_clzll(divisor) - __builtin_clzll(dividend); shift >= 0; shift--) {
    uint64_t fits = result.remainder >= divisor << shift;
    result.quotient = result.quotient << 1 | fits;
    result.remainder -= fits ? divisor << shift : 0;
  }
  return result;
}

static uint64_t magnitude(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }
static int64_t signed_as(int64_t sign, uint64_t x) { return (int64_t)(sign < 0 ? -x : x); }

uint64_t __hexagon_udivdi3(uint64_t a, uint64_t b) { return divide(a, b).quotient; }
uint64_t __hexagon_umoddi3(uint64_t a, uint64_t b) { return divide(a, b).remainder; }
int64_t __hexagon_divdi3(int64_t a, int64_t b) {
  return signed_as(a ^ b, __hexagon_udivdi3(magnitude(a), magnitude(b)));
}
int64_t __hexagon_moddi3(int64_t a, int64_t b) { return signed_as(a, __hexagon_umoddi3(magnitude(a), magnitude(b))); }
uint32_t __hexagon_udivsi3(uint32_t a, uint32_t b) { return (uint32_t)__hexagon_udivdi3(a, b); }
uint32_t __hexagon_umodsi3(uint32_t a, uint32_t b) { return (uint32_t)__hexagon_umoddi3(a, b); }
int32_t __hexagon_divsi3(int32_t a, int32_t b) { return (int32_t)__hexagon_divdi3(a, b); }
int32_t __hexagon_modsi3(int32_t a, int32_t b) { return (int32_t)__hexagon_moddi3(a, b); }

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, uint32_t bytes) {
  __builtin_memcpy(to, from, bytes);
}

/* A finite, non-zero double: significand * 2^(exponent - 52), with the significand's bit 52 set. */
typedef struct unpacked {
  uint64_t significand;
  int exponent;
} unpacked;

static const uint64_t SIGN = UINT64_C(1) << 63, HIDDEN = UINT64_C(1) << 52, INFINITE = UINT64_C(0x7ff) << 52;

static uint64_t bits_of(double x) { return __builtin_bit_cast(uint64_t, x); }
static double from_bits(uint64_t bits) { return __builtin_bit_cast(double, bits); }

static unpacked unpack(uint64_t bits) {
  if (bits >= HIDDEN) return (unpacked){bits % HIDDEN + HIDDEN, (int)(bits >> 52) - 1023};
  int shift = __builtin_clzll(bits) - 11;
  return (unpacked){bits << shift, -1022 - shift};
}

/* Rounds to nearest even. Bit 54 of `wide` is set and worth 2^exponent; bit 0 is set if anything was lost. */
static uint64_t pack(uint64_t wide, int exponent) {
  if (exponent > 1023) return INFINITE;
  for (; exponent < -1022; exponent++) wide = wide >> 1 | (wide & 1);
  return ((uint64_t)(exponent + 1022) << 52) + ((wide + 1 + (wide >> 2 & 1)) >> 2);
}

double __hexagon_divdf3(double x, double y) {
  uint64_t sign = (bits_of(x) ^ bits_of(y)) & SIGN, top = bits_of(x) & ~SIGN, bottom = bits_of(y) & ~SIGN;
  if (top > INFINITE || bottom > INFINITE || (top == bottom && (!top || top == INFINITE))) return __builtin_nan("");
  if (top == INFINITE || !bottom) return from_bits(sign | INFINITE);
  if (bottom == INFINITE || !top) return from_bits(sign);
  unpacked a = unpack(top), b = unpack(bottom);
  if (a.significand < b.significand) a = (unpacked){a.significand << 1, a.exponent - 1};
  uint64_t quotient = 0;
  for (int bit = 0; bit <= 54; bit++) {
    uint64_t fits = a.significand >= b.significand;
    quotient = quotient << 1 | fits;
    a.significand = (a.significand - (fits ? b.significand : 0)) << 1;
  }
  return from_bits(sign | pack(quotient | (a.significand != 0), a.exponent - b.exponent));
}

double sqrt(double x) {
  uint64_t bits = bits_of(x), root = 0, remainder = 0;
  if (!(bits & ~SIGN) || bits >= INFINITE) return !(bits & ~SIGN) || bits == INFINITE ? x : __builtin_nan("");
  unpacked a = unpack(bits);
  uint64_t digits = a.significand << (10 + (a.exponent & 1));
  for (int bit = 0; bit <= 54; bit++, digits <<= 2) {
    remainder = remainder << 2 | digits >> 62;
    uint64_t fits = remainder > root << 2;
    remainder -= fits ? (root << 2) + 1 : 0;
    root = root << 1 | fits;
  }
  return from_bits(pack(root | (remainder != 0), a.exponent >> 1));
}

/* A double has more than twice a float's digits, so rounding twice does no harm. */
float __hexagon_sqrtf(float x) { return (float)sqrt(x); }
