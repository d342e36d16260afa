/* Each works in double precision by a plain series, so the float32 result is within a step of the true one. */
#include "elementary.h"

#include "elements.h"

#define PI 3.14159265358979323846
#define LN2 0.69314718055994530942
#define NOT_A_NUMBER __builtin_nanf("")

typedef union binary64 {
  double real;
  uint64_t bits;
} binary64;

static double two_to_the(int power) { return (binary64){.bits = (uint64_t)(1023 + power) << 52}.real; }
static int exponent_of(double x) { return (int)((binary64){x}.bits >> 52 & 0x7ff) - 1023; }
static bool is_finite(float x) { return __builtin_fabsf(x) < QK_INFINITY; }

/* x + x^3 / 3 + x^5 / 5 + ..., alternating if `sign` is -1: atanh or atan, for |x| below 0.27. */
static double odd_series(double x, double sign) {
  static const double inverses[] = {1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11,
                                    1.0 / 9,  1.0 / 7,  1.0 / 5,  1.0 / 3,  1};
  double sum = 0;
  for (size_t i = 0; i < QK_COUNT_OF(inverses); i++) sum = sum * sign * x * x + inverses[i];
  return x * sum;
}

/* The fraction of a turn in an angle of 0.5 or more, in 64-bit fixed point. It is exact enough for any float32. */
static uint64_t turns_in(float angle) {
  static const uint64_t inverse_two_pi[] = {0, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410};
  uint32_t bits = qk_bits_of_float(angle), skipped = 64 + (bits >> 23) - 150, shift = skipped % 64;
  const uint64_t *words = &inverse_two_pi[skipped / 64];
  return ((bits & 0x7fffff) | 0x800000) * (words[0] << shift | words[1] >> 1 >> (63 - shift));
}

/* sin(|x| + quarters * pi / 2) */
static double shifted_sine(float x, unsigned quarters) {
  double angle = __builtin_fabsf(x);
  if (angle >= 0.5) {
    uint64_t turns = turns_in(__builtin_fabsf(x)), nearest = (turns + (UINT64_C(1) << 61)) >> 62;
    angle = (double)(int64_t)(turns - (nearest << 62)) * (2 * PI * 0x1p-64);
    quarters += (unsigned)nearest;
  }
  double a2 = angle * angle;
  double sine = angle * (1 + a2 * (-1.0 / 6 + a2 * (1.0 / 120 + a2 * (-1.0 / 5040 + a2 * (1.0 / 362880)))));
  double cosine = 1 + a2 * (-0.5 + a2 * (1.0 / 24 + a2 * (-1.0 / 720 + a2 * (1.0 / 40320 - a2 * (1.0 / 3628800)))));
  return (quarters & 1 ? cosine : sine) * (quarters & 2 ? -1 : 1);
}

float qk_sin(float x) { return is_finite(x) ? (float)shifted_sine(x, 0) * __builtin_copysignf(1, x) : NOT_A_NUMBER; }
float qk_cos(float x) { return is_finite(x) ? (float)shifted_sine(x, 1) : NOT_A_NUMBER; }

float qk_atan(float x) {
  const double root3 = 1.73205080756887729353, magnitude = __builtin_fabsf(x);
  double t = magnitude > 1 ? 1 / magnitude : magnitude;
  double angle = t > 2 - root3 ? PI / 6 + odd_series((t * root3 - 1) / (t + root3), -1) : odd_series(t, -1);
  return __builtin_copysignf((float)(magnitude > 1 ? PI / 2 - angle : angle), x);
}

static double natural_log(double x) {
  int exponent = exponent_of(x * 1.41421356237309504880);
  double mantissa = x * two_to_the(-exponent);
  return exponent * LN2 + 2 * odd_series((mantissa - 1) / (mantissa + 1), 1);
}

static double exponential(double x) {
  if (x > 100 || x < -120) return x > 0 ? QK_INFINITY : 0;
  int power = (int)(x / LN2 + (x < 0 ? -0.5 : 0.5));
  double rest = x - power * LN2, sum = 1;
  for (int n = 12; n > 0; n--) sum = 1 + sum * rest * (1.0 / n);
  return sum * two_to_the(power);
}

float qk_power(float base, float exponent) {
  float magnitude = __builtin_fabsf(base);
  if (exponent == 0 || base == 1) return 1;
  if (base != base || exponent != exponent) return NOT_A_NUMBER;
  bool large = __builtin_fabsf(exponent) >= 0x1p24f, whole = large || (float)(int32_t)exponent == exponent;
  bool odd = !large && whole && (int32_t)exponent & 1;
  if (base < 0 && is_finite(base) && !whole) return NOT_A_NUMBER;
  float result = magnitude == 1                       ? 1
                 : magnitude == 0 || !is_finite(base) ? ((magnitude > 1) == (exponent > 0) ? QK_INFINITY : 0)
                                                      : (float)exponential(exponent * natural_log(magnitude));
  return odd ? __builtin_copysignf(result, base) : result;
}

float qk_fmod(float x, float divisor) {
  if (!is_finite(x) || divisor != divisor || divisor == 0) return NOT_A_NUMBER;
  double rest = __builtin_fabsf(x), unit = __builtin_fabsf(divisor);
  while (rest >= unit) {
    double multiple = unit * two_to_the(exponent_of(rest) - exponent_of(unit));
    rest -= multiple > rest ? multiple / 2 : multiple; /* Exact: the two are within a factor of two. */
  }
  return __builtin_copysignf((float)rest, x);
}
