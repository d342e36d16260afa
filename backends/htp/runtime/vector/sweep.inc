/* Slides a window along a row of pixels, for depthwise convolution and pooling. */

/* `vectors` whole vectors of channels or, if `partial` is not 0, that many channels in one. */
INLINE void sweep_channels(const qk_sweep *s, size_t channel, uint32_t mode, bool half, size_t vectors,
                           size_t partial) {
#define EACH_TOTAL UNROLLED for (size_t v = 0; v < vectors; v++)
  const void *data = s->input.data;
  const qk_epilogue epilogue = s->epilogue ? *s->epilogue : (qk_epilogue){0};
  for (size_t pixel = 0; pixel < s->pixels; pixel++) {
    ptrdiff_t origin = s->input.offset + (ptrdiff_t)pixel * s->input.row_stride + (ptrdiff_t)channel;
    reals totals[6];
    EACH_TOTAL totals[v] = load(s->start + pixel * s->start_pitch + channel + v * LANES);
    for (const qk_tap *tap = s->taps, *end = tap + s->tap_count; tap < end; tap++) {
      EACH_TOTAL {
        ptrdiff_t at = origin + tap->offset + (ptrdiff_t)v * LANES;
        reals x = partial ? load_some(data, half, at, 1, partial) : load_real(data, half, at);
        if (mode != QK_WINDOW_WEIGHTED) totals[v] = mode == QK_WINDOW_MAX ? larger(totals[v], x) : totals[v] + x;
        else totals[v] = multiply_add(x, load(tap->weights + channel + v * LANES), totals[v]);
      }
    }
    if (s->epilogue) EACH_TOTAL finish_vector(&epilogue, pixel, channel + v * LANES, totals[v]);
    else EACH_TOTAL store(s->out + pixel * s->pitch + channel + v * LANES, totals[v]);
  }
#undef EACH_TOTAL
}

INLINE void sweep_in_mode(const qk_sweep *s, uint32_t mode, bool half) {
  size_t channel = 0;
  for (; channel + 6 * LANES <= s->channels; channel += 6 * LANES) sweep_channels(s, channel, mode, half, 6, 0);
  for (; channel + 4 * LANES <= s->channels; channel += 4 * LANES) sweep_channels(s, channel, mode, half, 4, 0);
  for (; channel + LANES <= s->channels; channel += LANES) sweep_channels(s, channel, mode, half, 1, 0);
  if (channel < s->channels) sweep_channels(s, channel, mode, half, 1, s->channels - channel);
}

INLINE void sweep_in_type(const qk_sweep *s, bool half) {
  if (s->mode == QK_WINDOW_WEIGHTED) sweep_in_mode(s, QK_WINDOW_WEIGHTED, half);
  else if (s->mode == QK_WINDOW_MAX) sweep_in_mode(s, QK_WINDOW_MAX, half);
  else sweep_in_mode(s, QK_WINDOW_MEAN, half); /* Only the sums: the caller divides. */
}

static void sweep(const qk_sweep *given) {
  const qk_sweep s = *given; /* A copy, which the stores cannot alias. */
  s.input.dtype == QK_FLOAT16 ? sweep_in_type(&s, true) : sweep_in_type(&s, false);
}
