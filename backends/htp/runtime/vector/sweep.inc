/* Slides a window along a row of pixels, for pooling and for convolution in small groups. */

enum { SWEPT_VECTORS = LANES > 1 ? 8 : 1 }; /* The totals that are kept in registers. */

/* `pixels` by `vectors` totals, both constants. If `partial` is not 0, a vector has only that many channels. */
INLINE void sweep_block(const qk_sweep *s, size_t pixel, size_t channel, uint32_t mode,
                        bool half, size_t pixels, size_t vectors, size_t partial) {
#define EACH_TOTAL UNROLLED for (size_t v = 0; v < vectors; v++) UNROLLED for (size_t p = 0; p < pixels; p++)
#define TOTAL totals[v * pixels + p]
  const ptrdiff_t stride = s->input.row_stride, origin = s->input.offset + (ptrdiff_t)pixel * stride;
  reals totals[SWEPT_VECTORS];
  EACH_TOTAL TOTAL = load(s->start + (pixel + p) * s->start_pitch + channel + v * LANES);
  _Pragma("nounroll") for (const qk_tap *tap = s->taps, *end = tap + s->tap_count; tap < end; tap++) {
    EACH_TOTAL {
      size_t source = channel + v * LANES;
      if (mode == QK_WINDOW_GROUPED) source = (source & -(size_t)s->group) + (tap->member & -LANES);
      ptrdiff_t at = origin + tap->offset + (ptrdiff_t)p * stride + (ptrdiff_t)source;
      reals x = partial ? load_some(s->input.data, half, at, 1, partial) : load_real(s->input.data, half, at);
      if (mode == QK_WINDOW_GROUPED) x = picked(x, (lane_numbers() & (int32_t)-s->group) + (int32_t)tap->member);
      if (qk_has_weights(mode)) TOTAL = multiply_add(x, load(tap->weights + channel + v * LANES), TOTAL);
      else TOTAL = mode == QK_WINDOW_MAX ? larger(TOTAL, x) : TOTAL + x;
    }
  }
  EACH_TOTAL store(s->out + (pixel + p) * s->pitch + channel + v * LANES, TOTAL);
#undef TOTAL
#undef EACH_TOTAL
}

/* The channels before `end` of some pixels, `vectors` at a time while there are that many. */
INLINE void sweep_pixels(const qk_sweep *s, size_t pixel, size_t end, uint32_t mode,
                         bool half, size_t pixels, size_t vectors) {
  size_t channel = 0;
  for (; vectors > 1 && channel + vectors * LANES <= end; channel += vectors * LANES)
    sweep_block(s, pixel, channel, mode, half, pixels, vectors, 0);
  for (; channel < end; channel += LANES)
    sweep_block(s, pixel, qk_min(channel, end - LANES), mode, half, pixels, 1, 0);
}

INLINE void sweep_in_mode(const qk_sweep *s, size_t end, uint32_t mode, bool half) {
  const size_t abreast = qk_ceil_div(SWEPT_VECTORS, 2);
  size_t pixel = 0;
  for (; abreast > 1 && pixel + abreast <= s->pixels; pixel += abreast)
    sweep_pixels(s, pixel, end, mode, half, abreast, SWEPT_VECTORS / abreast);
  for (; pixel < s->pixels; pixel++) sweep_pixels(s, pixel, end, mode, half, 1, abreast);
}

INLINE void sweep_in_type(const qk_sweep *s, size_t end, bool half) {
  if (s->mode == QK_WINDOW_WEIGHTED) sweep_in_mode(s, end, QK_WINDOW_WEIGHTED, half);
  else if (s->mode == QK_WINDOW_GROUPED) sweep_in_mode(s, end, QK_WINDOW_GROUPED, half);
  else if (s->mode == QK_WINDOW_MAX) sweep_in_mode(s, end, QK_WINDOW_MAX, half);
  else sweep_in_mode(s, end, QK_WINDOW_MEAN, half); /* Only the sums: the caller divides. */
}

static void sweep(const qk_sweep *given) {
  const qk_sweep s = *given; /* A copy, which the stores cannot alias. */
  const bool half = s.input.dtype == QK_FLOAT16;
  /* A last vector may overlap the one before it, unless that would fold taps twice into totals that are carried on. */
  const size_t end = s.channels >= LANES && s.start != s.out ? s.channels : s.channels / LANES * LANES;
  half ? sweep_in_type(&s, end, true) : sweep_in_type(&s, end, false);
  for (size_t pixel = 0; end < s.channels && pixel < s.pixels; pixel++)
    sweep_block(&s, pixel, end, s.mode, half, 1, 1, s.channels - end);
}
