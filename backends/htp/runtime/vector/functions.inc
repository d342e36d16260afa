/* Elementary functions on vectors, good to a few float32 steps. NaN gives NaN. */

INLINE reals polynomial(reals x, const float *coefficients, size_t count) {
  reals sum = coefficients[0];
  UNROLLED for (size_t i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
  return sum;
}

/* Highest power first. */
#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, QK_COUNT_OF(((const float[]){__VA_ARGS__})))

#define LN2_HIGH 0.693359375f /* So few bits that a product with an exponent is exact. */
#define LN2_LOW -2.12194440e-4f

#if NATIVE_FMA /* Every processor that has it also rounds. */
INLINE reals nearest_integer(reals x) { return __builtin_elementwise_roundeven(x); }
INLINE reals floor_of(reals x) { return __builtin_elementwise_floor(x); }
#else
INLINE reals nearest_integer(reals x) {
  reals magnitude = absolute(x);
  return magnitude < 0x1p23f ? with_sign_of(magnitude + 0x1p23f - 0x1p23f, x) : x;
}

INLINE reals floor_of(reals x) {
  reals nearest = nearest_integer(x);
  return nearest - truth(nearest > x);
}
#endif

/* Results below 2e-38 are zero: subnormals are slow on some processors, and a masked softmax is full of them. */
INLINE reals exponential(reals x) {
  const float lowest = -87.4f, highest = 89.0f, shift = 0x1.8p23f + 126;
  reals clamped = within(x, lowest, highest);
  /* The shift rounds x / ln 2 to an integer n, and leaves the exponent field of 2^(n - 1) in the low bits. At the
   * lowest, that field is zero. The polynomial is a minimax fit, with a relative error of 1e-7. */
  reals shifted = multiply_add(clamped, splat(1.44269504f), splat(shift)), n = shifted - shift;
  reals r = multiply_add(n, splat(-LN2_LOW), multiply_add(n, splat(-LN2_HIGH), clamped));
  reals twice = POLYNOMIAL(r, 1.658028838e-2f, 8.379770403e-2f, 3.333528789e-1f, 9.999828550e-1f, 1.999999407f, 2);
  return twice * AS(reals, AS(bits, shifted) << 23);
}

INLINE reals logarithm(reals x) {
  ints tiny = x < 0x1p-126f;
  bits from_root = AS(bits, tiny ? x * 0x1p24f : x) - AS(bits, splat(0.70710678f));
  reals exponent = CONVERT(reals, (AS(ints, from_root) >> 23) - (tiny & 24));
  reals mantissa = AS(reals, (from_root & 0x7fffff) + AS(bits, splat(0.70710678f)));
  reals s = (mantissa - 1) / (mantissa + 1);
  reals series = s * POLYNOMIAL(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2);
  reals result = multiply_add(exponent, splat(LN2_HIGH), multiply_add(exponent, splat(LN2_LOW), series));
  return x == 0 ? splat(-QK_INFINITY) : x < 0 ? splat(__builtin_nanf("")) : x < QK_INFINITY ? result : x;
}

INLINE reals hyperbolic_tangent(reals x) {
  reals magnitude = absolute(x);
  reals near_zero = magnitude * POLYNOMIAL(x * x, 62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1);
  return with_sign_of(magnitude < 0.3f ? near_zero : 1 - 2 / (exponential(2 * magnitude) + 1), x);
}

INLINE reals sigmoid(reals x) { return 1 / (1 + exponential(-x)); }

/* The normal distribution's tail is exp(-x^2 / 2) times a minimax fit in t, with a relative error of 1.5e-7. */
INLINE reals gelu(reals x) {
  reals t = 1 / multiply_add(absolute(x), splat(0.3f), splat(1));
  reals fit = POLYNOMIAL(t, 3.567600651e-02f, -1.572082472e-01f, 2.063624187e-01f, -5.369182097e-02f, 1.285659169e-01f,
                         9.991220923e-02f, 1.207541579e-01f, 1.196292859e-01f);
  reals tail = t * fit * exponential(-0.5f * x * x);
  return x * (x < 0 ? tail : 1 - tail);
}

/* One division takes any magnitude to within tan(pi / 8) of zero, where the series is short. */
INLINE reals arc_tangent(reals x) {
  const reals magnitude = absolute(x);
  const ints steep = magnitude > 2.41421356f, middling = magnitude > 0.41421356f;
  const reals r = (steep ? splat(-1) : middling ? magnitude - 1 : magnitude) / (steep ? magnitude : middling ? magnitude + 1 : splat(1));
  const reals series = POLYNOMIAL(r * r, -1.0f / 15, 1.0f / 13, -1.0f / 11, 1.0f / 9, -1.0f / 7, 1.0f / 5, -1.0f / 3, 1);
  return with_sign_of(multiply_add(r, series, steep ? splat(1.57079633f) : middling ? splat(0.785398163f) : splat(0)), x);
}

/* For a positive, normal base. The logarithm is in float64, since the exponent multiplies its error. Sets `ordinary`
 * where the result is far from overflow and underflow, and so is right. */
INLINE reals positive_power(reals base, reals exponent, ints *ordinary) {
  typedef double doubles __attribute__((ext_vector_type(LANES)));
  const bits from_root = AS(bits, base) - AS(bits, splat(0.70710678f));
  const doubles mantissa = CONVERT(doubles, AS(reals, (from_root & 0x7fffff) + AS(bits, splat(0.70710678f))));
  const doubles s = (mantissa - 1) / (mantissa + 1), square = s * s;
  const reals rest = POLYNOMIAL(CONVERT(reals, square), 2.0f / 13, 2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5);
  const doubles series = s * (2 + square * (2.0 / 3 + square * CONVERT(doubles, rest)));
  const doubles product = (CONVERT(doubles, AS(ints, from_root) >> 23) * 0.69314718055994531 + series) * CONVERT(doubles, exponent);
  const reals high = CONVERT(reals, product), low = CONVERT(reals, product - CONVERT(doubles, high)), power = exponential(high);
  *ordinary = absolute(high) < 80;
  return multiply_add(power, low, power);
}

/* Three float32 parts of pi / 2 reduce an angle up to this size well enough, given a fused multiply-add. */
#define MODEST_ANGLE (NATIVE_FMA ? 0x1p15f : 0.75f)

/* sin(x + quarters * pi / 2), for a modest angle. */
INLINE reals shifted_sine(reals x, uint32_t quarters) {
  const float shift = 0x1.8p23f;
  reals shifted = multiply_add(x, splat(0.636619772f), splat(shift)), n = shift - shifted;
  reals r = multiply_add(n, splat(0x1.921fb6p0f), x);
  r = multiply_add(n, splat(-0x1.ee59dap-50f), multiply_add(n, splat(-0x1.777a5cp-25f), r));
  bits quadrant = AS(bits, shifted) + quarters;
  reals sine = (x == 0 ? x : r) * POLYNOMIAL(r * r, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1);
  reals cosine = POLYNOMIAL(r * r, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1);
  return AS(reals, AS(bits, (quadrant & 1) != 0 ? cosine : sine) ^ (quadrant & 2) << 30);
}
