/* Slides a window along a row of pixels, for pooling and depthwise convolution. */

/* `pixels` by `vectors` sums, both constants. If it is `guarded`, the input may end within a vector. */
INLINE void sweep_block(const qk_integer_sweep *s, size_t pixel, size_t channel, uint32_t mode, uint32_t dtype,
                        size_t pixels, size_t vectors, bool guarded) {
#define EACH_SUM UNROLLED for (size_t p = 0; p < pixels; p++) UNROLLED for (size_t v = 0; v < vectors; v++)
#define STORED ALIGNED(s->sums + (pixel + p) * s->pitch + channel + v * LANES)
  const size_t size = qk_element_size(dtype);
  ints sums[4][4];
  if (s->resumes) EACH_SUM sums[p][v] = STORED;
  else EACH_SUM sums[p][v] = s->start;
  const int32_t *weights = s->weights + channel;
  _Pragma("nounroll") for (const qk_integer_tap *tap = s->taps, *end = tap + s->tap_count; tap < end; tap++) {
    const char *first = tap->input + (ptrdiff_t)pixel * tap->step + channel * size;
    EACH_SUM {
      const char *at = first + (ptrdiff_t)p * tap->step + v * LANES * size;
      const ints x = load_ints(at, dtype, guarded ? (size_t)(tap->end - at) : LANES * size);
      if (mode == QK_WINDOW_MAX) sums[p][v] = __builtin_elementwise_max(sums[p][v], x);
      else if (mode != QK_WINDOW_WEIGHTED) sums[p][v] += x;
      else if (dtype == QK_UINT8) sums[p][v] += multiply_bytes(x, ALIGNED(weights + v * LANES));
      else sums[p][v] += x * ALIGNED(weights + v * LANES);
    }
    if (mode == QK_WINDOW_WEIGHTED) weights += s->pitch;
  }
  EACH_SUM STORED = sums[p][v];
#undef STORED
#undef EACH_SUM
}

INLINE void sweep_pixels(const qk_integer_sweep *s, size_t pixel, uint32_t mode, uint32_t dtype, size_t pixels,
                         size_t vectors) {
  size_t channel = 0;
  for (; channel + vectors * LANES <= s->channels; channel += vectors * LANES)
    sweep_block(s, pixel, channel, mode, dtype, pixels, vectors, false);
  for (; channel < s->channels; channel += LANES) sweep_block(s, pixel, channel, mode, dtype, pixels, 1, true);
}

INLINE void sweep_in_mode(const qk_integer_sweep *s, uint32_t mode, uint32_t dtype) {
  size_t pixel = 0;
  for (; mode == QK_WINDOW_WEIGHTED && pixel + 4 <= s->pixels; pixel += 4) sweep_pixels(s, pixel, mode, dtype, 4, 2);
  for (; pixel < s->pixels; pixel++) sweep_pixels(s, pixel, mode, dtype, 1, 4);
}

static void sweep(const qk_integer_sweep *given) {
  const qk_integer_sweep s = *given; /* A copy, which the stores cannot alias. */
#define SWEEP(dtype)                                                                \
  if (s.mode == QK_WINDOW_WEIGHTED) sweep_in_mode(&s, QK_WINDOW_WEIGHTED, dtype); \
  else if (s.mode == QK_WINDOW_MAX) sweep_in_mode(&s, QK_WINDOW_MAX, dtype);      \
  else sweep_in_mode(&s, QK_WINDOW_MEAN, dtype)
  EACH_SMALL_TYPE(s.dtype, SWEEP)
#undef SWEEP
}
