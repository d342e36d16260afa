/* Elementary functions for kernels, since Hexagon has no libm. They have C's special cases, and give the same bits on
 * every target. Each works in double precision, so its float32 result is within a step or two of the true one.
 *
 *   qk_exp  qk_expm1  qk_log  qk_log1p  qk_power  qk_sqrt  qk_tanh  qk_sigmoid  qk_erf  qk_sin  qk_cos  qk_atan
 *   qk_fmod  qk_rint  qk_floor  qk_ceil
 *
 * Names that start with qk_math_ are private. */
#ifndef QNNKIT_MATH_H
#define QNNKIT_MATH_H

#include <stdbool.h>
#include <stddef.h>

#include "qnnkit_half.h"

#define QK_MATH_PI 3.14159265358979323846
#define QK_MATH_LN2 0.69314718055994530942

static inline double qk_math_two_to_the(int power) { return __builtin_bit_cast(double, (uint64_t)(1023 + power) << 52); }
static inline int qk_math_exponent_of(double x) { return (int)(__builtin_bit_cast(uint64_t, x) >> 52 & 0x7ff) - 1023; }
static inline bool qk_math_is_finite(float x) { return __builtin_fabsf(x) < __builtin_inff(); }

/* x + x^3 / 3 + x^5 / 5 + ..., alternating if `sign` is -1: atanh or atan, for |x| below 0.27. */
static inline double qk_math_odd_series(double x, double sign) {
  static const double inverses[] = {1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11,
                                    1.0 / 9,  1.0 / 7,  1.0 / 5,  1.0 / 3,  1};
  double sum = 0;
  for (size_t i = 0; i < sizeof inverses / sizeof *inverses; i++) sum = sum * sign * x * x + inverses[i];
  return x * sum;
}

/* The fraction of a turn in an angle of 0.5 or more, in 64-bit fixed point. It is exact enough for any float32. */
static inline uint64_t qk_math_turns_in(float angle) {
  static const uint64_t inverse_two_pi[] = {0, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410};
  uint32_t bits = qk_bits_of_float(angle), skipped = 64 + (bits >> 23) - 150, shift = skipped % 64;
  const uint64_t *words = &inverse_two_pi[skipped / 64];
  return ((bits & 0x7fffff) | 0x800000) * (words[0] << shift | words[1] >> 1 >> (63 - shift));
}

/* sin(|x| + quarters * pi / 2) */
static inline double qk_math_shifted_sine(float x, unsigned quarters) {
  double angle = __builtin_fabsf(x);
  if (angle >= 0.5) {
    uint64_t turns = qk_math_turns_in(__builtin_fabsf(x)), nearest = (turns + (UINT64_C(1) << 61)) >> 62;
    angle = (double)(int64_t)(turns - (nearest << 62)) * (2 * QK_MATH_PI * 0x1p-64);
    quarters += (unsigned)nearest;
  }
  double a2 = angle * angle;
  double sine = angle * (1 + a2 * (-1.0 / 6 + a2 * (1.0 / 120 + a2 * (-1.0 / 5040 + a2 * (1.0 / 362880)))));
  double cosine = 1 + a2 * (-0.5 + a2 * (1.0 / 24 + a2 * (-1.0 / 720 + a2 * (1.0 / 40320 - a2 * (1.0 / 3628800)))));
  return (quarters & 1 ? cosine : sine) * (quarters & 2 ? -1 : 1);
}

static inline float qk_sin(float x) { return qk_math_is_finite(x) ? (float)qk_math_shifted_sine(x, 0) * __builtin_copysignf(1, x) : __builtin_nanf(""); }
static inline float qk_cos(float x) { return qk_math_is_finite(x) ? (float)qk_math_shifted_sine(x, 1) : __builtin_nanf(""); }

static inline float qk_atan(float x) {
  const double root3 = 1.73205080756887729353, magnitude = __builtin_fabsf(x);
  double t = magnitude > 1 ? 1 / magnitude : magnitude;
  double angle = t > 2 - root3 ? QK_MATH_PI / 6 + qk_math_odd_series((t * root3 - 1) / (t + root3), -1) : qk_math_odd_series(t, -1);
  return __builtin_copysignf((float)(magnitude > 1 ? QK_MATH_PI / 2 - angle : angle), x);
}

static inline double qk_math_natural_log(double x) {
  int exponent = qk_math_exponent_of(x * 1.41421356237309504880);
  double mantissa = x * qk_math_two_to_the(-exponent);
  return exponent * QK_MATH_LN2 + 2 * qk_math_odd_series((mantissa - 1) / (mantissa + 1), 1);
}

static inline double qk_math_exponential(double x) {
  if (x > 100 || x < -120) return x > 0 ? __builtin_inff() : 0;
  int power = (int)(x * (1 / QK_MATH_LN2) + (x < 0 ? -0.5 : 0.5));
  double rest = x - power * QK_MATH_LN2, sum = 1;
  for (int n = 12; n > 0; n--) sum = 1 + sum * rest * (1.0 / n);
  return sum * qk_math_two_to_the(power);
}

static inline float qk_power(float base, float exponent) {
  float magnitude = __builtin_fabsf(base);
  if (exponent == 0 || base == 1) return 1;
  if (base != base || exponent != exponent) return __builtin_nanf("");
  bool large = __builtin_fabsf(exponent) >= 0x1p24f, whole = large || (float)(int32_t)exponent == exponent;
  bool odd = !large && whole && (int32_t)exponent & 1;
  if (base < 0 && qk_math_is_finite(base) && !whole) return __builtin_nanf("");
  float result = magnitude == 1                       ? 1
                 : magnitude == 0 || !qk_math_is_finite(base) ? ((magnitude > 1) == (exponent > 0) ? __builtin_inff() : 0)
                                                      : (float)qk_math_exponential(exponent * qk_math_natural_log(magnitude));
  return odd ? __builtin_copysignf(result, base) : result;
}

static inline float qk_fmod(float x, float divisor) {
  if (!qk_math_is_finite(x) || divisor != divisor || divisor == 0) return __builtin_nanf("");
  double rest = __builtin_fabsf(x), unit = __builtin_fabsf(divisor);
  while (rest >= unit) {
    double multiple = unit * qk_math_two_to_the(qk_math_exponent_of(rest) - qk_math_exponent_of(unit));
    rest -= multiple > rest ? multiple / 2 : multiple; /* Exact: the two are within a factor of two. */
  }
  return __builtin_copysignf((float)rest, x);
}

static inline float qk_exp(float x) { return x != x ? x : (float)qk_math_exponential(x); }

static inline double qk_math_expm1(double x) {
  return __builtin_fabs(x) < 1e-4 ? x * (1 + x * (0.5 + x * (1.0 / 6))) : qk_math_exponential(x) - 1;
}

static inline float qk_expm1(float x) { return x != x ? x : (float)qk_math_expm1(x); }

static inline float qk_log(float x) {
  if (x > 0 && qk_math_is_finite(x)) return (float)qk_math_natural_log(x);
  return x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
}

static inline float qk_log1p(float x) {
  if (__builtin_fabsf(x) < 1e-6f) return (float)(x * (1 - 0.5 * x));
  return x > -1 && qk_math_is_finite(x) ? (float)qk_math_natural_log(1.0 + x) : qk_log(1 + x);
}

static inline float qk_sqrt(float x) { return __builtin_sqrtf(x); }

static inline float qk_tanh(float x) {
  if (!(__builtin_fabsf(x) < 10)) return x != x ? x : __builtin_copysignf(1, x);
  float grown = (float)qk_math_expm1(2.0 * __builtin_fabsf(x));
  return __builtin_copysignf(grown / (grown + 2), x);
}

static inline float qk_sigmoid(float x) {
  float small = qk_exp(-__builtin_fabsf(x));
  return (x < 0 ? small : 1) / (1 + small);
}

/* Taylor's series near zero, and beyond that formula 7.1.26 of Abramowitz and Stegun. */
static inline float qk_erf(float x) {
  const double square = (double)x * x;
  if (x != x) return x;
  if (square < 2.25) {
    double sum = 0;
#pragma clang loop unroll(full) /* Which makes the divisions constants. */
    for (int n = 17; n >= 0; n--) sum = 1.0 / (2 * n + 1) - sum * square * (1.0 / (n + 1));
    return (float)(1.12837916709551257390 * x * sum);
  }
  const double t = 1 / (1 + 0.3275911f * __builtin_fabsf(x));
  const double series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return __builtin_copysignf((float)(1 - series * qk_math_exponential(-square)), x);
}

/* To the nearest integer, ties to even: beside 2^23, a float32's last bit is worth 1. */
static inline float qk_rint(float x) {
  return __builtin_fabsf(x) < 0x1p23f ? __builtin_copysignf(__builtin_fabsf(x) + 0x1p23f - 0x1p23f, x) : x;
}

static inline float qk_floor(float x) { return qk_rint(x) > x ? qk_rint(x) - 1 : qk_rint(x); }
static inline float qk_ceil(float x) { return -qk_floor(-x); }

#endif
