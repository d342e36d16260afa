/* The transforms of Winograd's F(4x4, 3x3), at the points 0, 1, -1, 2, -2 and infinity.
 * Each is separable: one rule, applied down the columns and then along the rows. */

INLINE void spread_taps(reals *to, size_t step, const reals *g, size_t from_step) {
  reals first = g[0], middle = g[from_step], last = g[2 * from_step];
  reals even = (first + last) * (-1.0f / 6), odd = middle * (1.0f / 6);
  reals far_even = multiply_add(first, splat(1.0f / 24), last * (1.0f / 6)), far_odd = middle * (1.0f / 12);
  const reals points[] = {first * 0.25f, even - odd, even + odd, far_even + far_odd, far_even - far_odd, last};
  UNROLLED for (size_t i = 0; i < 6; i++) to[i * step] = points[i];
}

INLINE void spread_pixels(reals *d, size_t step) {
  reals d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
  reals even = multiply_add(d2, splat(-4), d4), odd = multiply_add(d1, splat(-4), d3);
  reals far_even = d4 - d2, far_odd = d3 - d1;
  d[0] = multiply_add(d0 - d2, splat(4), far_even);
  d[step] = even + odd;
  d[2 * step] = even - odd;
  d[3 * step] = multiply_add(far_odd, splat(2), far_even);
  d[4 * step] = multiply_add(far_odd, splat(-2), far_even);
  d[5 * step] = multiply_add(far_odd, splat(-4), d5 - d3);
}

/* Leaves four pixels in the place of the first four of six points. */
INLINE void collect_points(reals *m, size_t step) {
  reals even = m[step] + m[2 * step], odd = m[step] - m[2 * step];
  reals far_even = m[3 * step] + m[4 * step], far_odd = m[3 * step] - m[4 * step];
  m[0] += even + far_even;
  m[step] = multiply_add(far_odd, splat(2), odd);
  m[2 * step] = multiply_add(far_even, splat(4), even);
  m[3 * step] = multiply_add(far_odd, splat(8), odd + m[5 * step]);
}

#define SIX(i) UNROLLED for (size_t i = 0; i < 6; i++)

static void transform_filter(float *points, size_t point_stride, const uint16_t *taps, size_t tap_stride,
                             size_t count) {
  for (size_t at = 0; at < count; at += LANES) {
    reals g[9], tall[18], row[6];
    UNROLLED for (size_t i = 0; i < 9; i++) g[i] = load_real(taps, true, (ptrdiff_t)(i * tap_stride + at));
    UNROLLED for (size_t x = 0; x < 3; x++) spread_taps(tall + x, 3, g + x, 3);
    SIX(y) {
      spread_taps(row, 1, tall + 3 * y, 1);
      SIX(x) store(points + (6 * y + x) * point_stride + at, row[x]);
    }
  }
}

static void transform_patch(float *const *points, size_t offset, const uint16_t *const *pixels, size_t channels) {
  for (size_t at = 0; at < channels; at += LANES) {
    reals d[QK_PATCH_POINTS];
    SIX(x) {
      SIX(y) d[6 * y + x] = load_real(pixels[6 * y + x], true, (ptrdiff_t)at);
      spread_pixels(d + x, 6);
    }
    SIX(y) {
      spread_pixels(d + 6 * y, 1);
      SIX(x) store(points[6 * y + x] + offset + at, d[6 * y + x]);
    }
  }
}

static bool restore_patch(float *pixels, size_t row_stride, size_t pixel_stride, const float *points,
                          size_t point_stride, const float *bias, size_t channels) {
  reals total = 0; /* Sums of float16 products are far too small to overflow it. */
  for (size_t at = 0; at < channels; at += LANES) {
    reals m[QK_PATCH_POINTS];
    SIX(x) {
      SIX(y) m[6 * y + x] = load(points + (6 * y + x) * point_stride + at);
      collect_points(m + x, 6);
    }
    UNROLLED for (size_t y = 0; y < 4; y++) {
      reals *row = m + 6 * y;
      collect_points(row, 1);
      total += (row[0] + row[1]) + (row[2] + row[3]);
      UNROLLED for (size_t x = 0; x < 4; x++)
        store(pixels + y * row_stride + x * pixel_stride + at, row[x] + load(bias + at));
    }
  }
  return __builtin_fabsf(sum_of_lanes(total).x) < QK_INFINITY;
}

#undef SIX
