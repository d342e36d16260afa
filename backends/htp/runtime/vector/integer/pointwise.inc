/* Elementwise arithmetic on small integers. */

static void combine(const qk_combination *c, int32_t *a, const int32_t *b, size_t count) {
  const ints p = c->a_constant, q = c->b_constant;
#define EACH(expression)                                        \
  _Pragma("unroll 2") for (size_t i = 0; i < count; i += LANES) { \
    const ints x = ALIGNED(a + i), y = ALIGNED(b + i);          \
    ALIGNED(a + i) = expression;                                \
  }
  if (!c->multiplies && !c->wide) EACH(x * p + y * q)
  else if (!c->multiplies) EACH(multiply_high(x << 15, p) + multiply_high(y << 15, q))
  else if (!c->wide) EACH((x - p) * (y - q))
  else EACH(multiply_high((x - p) << 15, (y - q) << 15))
#undef EACH
}

static void look_up(uint8_t *to, const uint8_t *from, const uint8_t *table, size_t count) {
  for (size_t i = look_up_vectors(to, from, table, count); i < count; i++) to[i] = table[from[i]];
}
