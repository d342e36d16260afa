/* Depthwise convolution of the usual widths. Each input is widened once for all the taps that it meets. */

enum { DEPTHWISE_PIXELS = 7 }; /* The totals that are kept in registers. Most networks' widths are multiples of it. */

/* `taps` and `stride` are constants. `inside` has a bit for each input from `first` on that is not padding. */
INLINE void convolve_pixels(const qk_depthwise *d, ptrdiff_t first, uint32_t inside, float *out, size_t taps, size_t stride) {
  OVERLAPPING(channel, d->channels) {
    reals totals[DEPTHWISE_PIXELS];
    UNROLLED for (size_t p = 0; p < DEPTHWISE_PIXELS; p++) totals[p] = load(d->bias + channel);
    const float *weights = d->weights + channel;
    ptrdiff_t line = first * d->pixel_stride + (ptrdiff_t)channel;
    _Pragma("nounroll") for (size_t left = d->lines; left; left--, line += d->line_stride) {
      reals filter[QK_MAX_DEPTHWISE_TAPS];
      UNROLLED for (size_t tap = 0; tap < taps; tap++, weights += d->pitch) filter[tap] = load(weights);
      ptrdiff_t at = line;
      UNROLLED for (size_t i = 0; i < (DEPTHWISE_PIXELS - 1) * stride + taps; i++, at += d->pixel_stride) {
        if (__builtin_expect(!(inside >> i & 1), 0)) continue;
        const reals x = load_real(d->input, true, at);
        UNROLLED for (size_t p = 0; p < DEPTHWISE_PIXELS; p++)
          if (i - p * stride < taps) totals[p] = multiply_add(x, filter[i - p * stride], totals[p]);
      }
    }
    UNROLLED for (size_t p = 0; p < DEPTHWISE_PIXELS; p++) store(out + p * d->pitch + channel, totals[p]);
  }
}

static void convolve_line(const qk_depthwise *given) {
  const qk_depthwise d = *given; /* A copy, which the stores cannot alias. */
  for (size_t pixel = 0; pixel < d.pixels; pixel += DEPTHWISE_PIXELS) {
    const ptrdiff_t first = d.origin + (ptrdiff_t)(pixel * d.stride);
#define BEFORE(x) ((1u << ((x) < first ? 0 : qk_min((size_t)((x) - first), 31))) - 1)
    const uint32_t inside = BEFORE(d.width) & ~BEFORE(0);
#undef BEFORE
#define CONVOLVE(taps, stride) convolve_pixels(&d, first, inside, d.out + pixel * d.pitch, taps, stride)
    if (d.taps == 3) d.stride == 1 ? CONVOLVE(3, 1) : CONVOLVE(3, 2);
    else if (d.taps == 5) d.stride == 1 ? CONVOLVE(5, 1) : CONVOLVE(5, 2);
    else CONVOLVE(7, 1);
#undef CONVOLVE
  }
}
