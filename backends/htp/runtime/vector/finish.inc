/* Register epilogues, which take sums to the output with no pass through memory. */

/* For an epilogue that has no activation. */
INLINE void finish_vector(const qk_register_epilogue *e, size_t row, size_t column, reals x) {
  if (e->rounds) x = rounded(x);
  if (e->addend) x += load_real(e->addend, true, (ptrdiff_t)row * e->addend_pitch + (ptrdiff_t)column);
  store_real(e->out, true, (ptrdiff_t)(row * e->out_pitch + column), within(x, e->lowest, e->highest));
}

/* For any epilogue. `activation` is its own, as a constant. */
INLINE void activate_vector(const qk_register_epilogue *e, size_t row, size_t column, reals x, uint32_t activation) {
  if (!activation) return finish_vector(e, row, column, x);
  x = rounded(x);
  if (activation == QK_HARD_SWISH) x *= within(x + 3, 0, 6) * (1.0f / 6);
  else if (activation == QK_SWISH) x *= rounded(sigmoid(x));
  else x = gelu(x);
  store_real(e->out, true, (ptrdiff_t)(row * e->out_pitch + column), x);
}

#define EACH_ACTIVATION(activation, call)           \
  switch (activation) {                             \
    case QK_HARD_SWISH: call(QK_HARD_SWISH); break; \
    case QK_SWISH: call(QK_SWISH); break;           \
    case QK_GELU: call(QK_GELU); break;             \
    default: call(QK_NO_ACTIVATION);                \
  }

__attribute__((unused)) OUT_OF_LINE void finish(const qk_register_epilogue *given, const float *sums, size_t pitch, size_t rows, size_t columns) {
  const qk_register_epilogue e = *given; /* A copy, which the stores cannot alias. */
#define FINISH(activation)                 \
  for (size_t row = 0; row < rows; row++) \
  OVERLAPPING(column, columns) activate_vector(&e, row, column, load(sums + row * pitch + column), activation)
  EACH_ACTIVATION(e.activation, FINISH)
#undef FINISH
}
