/* Vectors of LANES floats, in clang's portable notation. A comparison gives -1 or 0 in each lane. */
typedef float reals __attribute__((ext_vector_type(LANES)));
typedef int32_t ints __attribute__((ext_vector_type(LANES)));
typedef uint32_t bits __attribute__((ext_vector_type(LANES)));
typedef uint16_t halves __attribute__((ext_vector_type(LANES)));

enum { CACHE_LINE = 64 };

#define INLINE static inline __attribute__((always_inline))
/* For a function of many branches that a loop calls: the compiler would try a copy of the loop for each. */
#define OUT_OF_LINE static __attribute__((noinline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define AS(type, vector) __builtin_bit_cast(type, vector)
#define CONVERT(type, vector) __builtin_convertvector(vector, type)

INLINE reals splat(float x) { return x; }
INLINE reals absolute(reals x) { return __builtin_elementwise_abs(x); }
INLINE reals with_sign_of(reals magnitude, reals x) { return __builtin_elementwise_copysign(magnitude, x); }
INLINE reals larger(reals a, reals b) { return a != a ? a : QK_KEEPING_NAN(b, a > b ? a : b); }
INLINE reals smaller(reals a, reals b) { return a != a ? a : QK_KEEPING_NAN(b, a < b ? a : b); }
/* NaN fails both comparisons, and stays. */
INLINE reals within(reals x, float lowest, float highest) {
  x = QK_KEEPING_NAN(x, lowest > x ? splat(lowest) : x);
  return QK_KEEPING_NAN(x, highest < x ? splat(highest) : x);
}

INLINE reals truth(ints mask) { return AS(reals, mask & AS(ints, splat(1))); }

INLINE reals multiply_add(reals a, reals b, reals c) {
#if NATIVE_FMA
  return __builtin_elementwise_fma(a, b, c);
#else
  return a * b + c;
#endif
}

#if NATIVE_HALF
typedef _Float16 native_halves __attribute__((ext_vector_type(LANES)));
INLINE reals from_halves(halves x) { return CONVERT(reals, AS(native_halves, x)); }
INLINE halves to_halves(reals x) { return AS(halves, CONVERT(native_halves, x)); }
#else
/* A copy in every unrolled step would triple the code. */
#define CONVERSION __attribute__((unused)) OUT_OF_LINE

#if LANES > 1 /* It is in the GEMM's innermost loop, whose vectors a call would spill. */
INLINE
#else
CONVERSION
#endif
reals from_halves(halves x) {
  ints all = CONVERT(ints, x), magnitude = all & 0x7fff;
  ints normal = (magnitude << 13) + (magnitude >= 0x7c00 ? (ints)(224 << 23) : (ints)(112 << 23));
  ints subnormal = AS(ints, CONVERT(reals, magnitude) * 0x1p-24f);
  return AS(reals, AS(bits, magnitude < 0x400 ? subnormal : normal) | AS(bits, all & 0x8000) << 16);
}

CONVERSION halves to_halves(reals x) {
  bits magnitude = AS(bits, absolute(x));
  bits normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  /* Beside 0.5, a float32's last bit is worth a float16 subnormal's, so the addition does the rounding. */
  bits subnormal = AS(bits, absolute(x) + 0.5f) - AS(bits, splat(0.5f));
  bits finite = absolute(x) < 0x1p-14f ? subnormal : normal;
  bits nearest = x != x ? (bits)0x7e00 : absolute(x) >= 65520.0f ? (bits)0x7c00 : finite;
  return CONVERT(halves, nearest | (AS(bits, x) >> 16 & 0x8000));
}
#endif

INLINE reals rounded(reals x) { return from_halves(to_halves(x)); }

INLINE reals load(const float *from) {
  reals x;
  qk_copy(&x, from, sizeof x);
  return x;
}

INLINE void store(float *to, reals x) { qk_copy(to, &x, sizeof x); }

/* Elements i to i + LANES of float16 or float32 data. `half` is a constant wherever this is hot. */
INLINE reals load_real(const void *data, bool half, ptrdiff_t i) {
  if (!half) return load((const float *)data + i);
  halves x;
  qk_copy(&x, (const uint16_t *)data + i, sizeof x);
  return from_halves(x);
}

INLINE void store_real(void *data, bool half, ptrdiff_t i, reals x) {
  halves narrow = to_halves(x);
  if (half) qk_copy((uint16_t *)data + i, &narrow, sizeof narrow);
  else store((float *)data + i, x);
}

/* Up to LANES elements, `stride` apart. The other lanes are zero. */
INLINE reals load_some(const void *data, bool half, ptrdiff_t i, ptrdiff_t stride, size_t count) {
  halves narrow = 0;
  reals wide = 0;
  UNROLLED for (ptrdiff_t lane = 0; lane < LANES; lane++) {
    if ((size_t)lane >= count) break;
    if (half) narrow[lane] = ((const uint16_t *)data)[i + lane * stride];
    else wide[lane] = ((const float *)data)[i + lane * stride];
  }
  return half ? from_halves(narrow) : wide;
}

INLINE ints lane_numbers(void) {
  ints lanes;
  UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  return lanes;
}

/* A mask of the first `count` lanes. */
INLINE ints first_lanes(size_t count) { return lane_numbers() < (int32_t)qk_min(count, LANES); }

/* The lanes of x that these numbers name, modulo LANES. */
INLINE reals picked(reals x, ints lanes) { return __builtin_shufflevector(x, lanes & (LANES - 1)); }

/* Each lane swapped with the one `distance` away, for a power of two. */
INLINE reals swapped(reals x, int distance) { return picked(x, lane_numbers() ^ distance); }

#define EACH_HALVING(distance) UNROLLED for (int distance = LANES / 2; distance; distance /= 2)

/* The sum, in every lane. */
INLINE reals sum_of_lanes(reals x) {
  EACH_HALVING(distance) x += swapped(x, distance);
  return x;
}

/* Hides where a vector came from. */
#if defined(__x86_64__) && NATIVE_FMA && !defined(QK_PORTABLE_MODELS)
#define OPAQUE(vector) __asm__("" : "+v"(vector))
#else
#define OPAQUE(vector) (void)0
#endif

/* Transposes a square by swapping the off-diagonal blocks of ever smaller squares. */
INLINE void transpose(bits *square) {
  EACH_HALVING(distance) UNROLLED for (int row = 0; row < LANES; row++) {
    if (row & distance) continue;
    OPAQUE(square[row]); /* Or the compiler merges the passes into far slower shuffles. */
    OPAQUE(square[row + distance]);
    const bits upper = square[row], lower = square[row + distance];
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
      square[row][lane] = lane & distance ? lower[lane ^ distance] : upper[lane];
      square[row + distance][lane] = lane & distance ? lower[lane] : upper[lane ^ distance];
    }
  }
}

/* Steps through at least LANES things by whole vectors. The last overlaps the one before it, so none is passed. */
#define OVERLAPPING(i, count) \
  for (size_t i = 0, next; i < (count); next = i + LANES, i = next < (count) ? qk_min(next, (count) - LANES) : next)
