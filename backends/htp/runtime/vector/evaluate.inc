/* Runs an elementwise program, an instruction at a time over a chunk that stays in the first-level cache. */

OUT_OF_LINE void sines(float *result, const float *angles, size_t count, uint32_t quarters,
                       float (*of_any_angle)(float)) {
  for (size_t i = 0; i < count; i += LANES) {
    reals x = load(angles + i);
    store(result + i, shifted_sine(x, quarters));
    if (__builtin_reduce_and(absolute(x) <= MODEST_ANGLE)) continue;
    for (size_t j = i; j < i + LANES; j++)
      if (!(__builtin_fabsf(angles[j]) <= MODEST_ANGLE)) result[j] = of_any_angle(angles[j]);
  }
}

OUT_OF_LINE void powers(float *result, const float *bases, const float *exponents, size_t count) {
  for (size_t i = 0; i < count; i += LANES) {
    const reals base = load(bases + i), exponent = load(exponents + i), magnitude = absolute(base);
    const ints whole = nearest_integer(exponent) == exponent, odd = nearest_integer(exponent / 2) != exponent / 2;
    ints ordinary;
    const reals power = positive_power(magnitude, exponent, &ordinary);
    store(result + i, base > 0 ? power : !whole ? splat(__builtin_nanf("")) : odd ? -power : power);
    ordinary &= (magnitude >= 0x1p-126f) & (magnitude < QK_INFINITY);
    if (__builtin_reduce_and(ordinary)) continue;
    for (size_t lane = 0; lane < LANES; lane++)
      if (!ordinary[lane]) result[i + lane] = qk_power(bases[i + lane], exponents[i + lane]);
  }
}

/* How a value is stored. */
enum { AS_IT_IS, ROUNDED, AS_HALF };

#define EACH_STORED(expression, half)                                                \
  for (size_t i = 0; i < count; i += LANES) {                                        \
    __attribute__((unused)) reals x = load(a + i), y = load(b + i), z = load(c + i); \
    store_real(result, half, (ptrdiff_t)i, expression);                              \
  }

/* The rarer instructions are rounded by a second pass. */
INLINE bool has_own_stores(uint32_t op) {
  return (op >= QK_OP_ROUND_TO_HALF && op <= QK_OP_MIN) || op == QK_OP_EXP || (op >= QK_OP_TANH && op <= QK_OP_GELU);
}

OUT_OF_LINE void compute(uint32_t op, int storing, void *result, const float *a, const float *b, const float *c, size_t count) {
#define EACH(expression) EACH_STORED(expression, false) break
#define EACH_AS_ASKED(expression)                                    \
  if (storing == AS_HALF) EACH_STORED(expression, true)              \
  else if (storing == ROUNDED) EACH_STORED(rounded(expression), false) \
  else EACH_STORED(expression, false) break
  switch (op) {
    case QK_OP_ROUND_TO_HALF:
      if (storing == AS_HALF) EACH_STORED(x, true)
      else EACH_STORED(rounded(x), false)
      break;
    case QK_OP_ADD: EACH_AS_ASKED(x + y);
    case QK_OP_SUBTRACT: EACH_AS_ASKED(x - y);
    case QK_OP_MULTIPLY: EACH_AS_ASKED(x * y);
    case QK_OP_DIVIDE: EACH_AS_ASKED(x / y);
    case QK_OP_MAX: EACH_AS_ASKED(larger(x, y));
    case QK_OP_MIN: EACH_AS_ASKED(smaller(x, y));
    case QK_OP_EXP: EACH_AS_ASKED(exponential(x));
    case QK_OP_TANH: EACH_AS_ASKED(hyperbolic_tangent(x));
    case QK_OP_SIGMOID: EACH_AS_ASKED(sigmoid(x));
    case QK_OP_GELU: EACH_AS_ASKED(gelu(x));
    case QK_OP_EQUAL: EACH(truth(x == y));
    case QK_OP_LESS: EACH(truth(x < y));
    case QK_OP_LESS_EQUAL: EACH(truth(x <= y));
    case QK_OP_SELECT: EACH(x != 0 ? y : z);
    case QK_OP_ABS: EACH(absolute(x));
    case QK_OP_NEGATE: EACH(-x);
    case QK_OP_FLOOR: EACH(floor_of(x));
    case QK_OP_RINT: EACH(nearest_integer(x));
    case QK_OP_SQRT: EACH(__builtin_elementwise_sqrt(x));
    case QK_OP_LOG: EACH(logarithm(x));
    case QK_OP_ATAN: EACH(arc_tangent(x));
    case QK_OP_SIN: sines(result, a, count, 0, qk_sin); break;
    case QK_OP_COS: sines(result, a, count, 1, qk_cos); break;
    case QK_OP_POWER: powers(result, a, b, count); break;
    case QK_OP_FMOD:
      for (size_t i = 0; i < count; i++) ((float *)result)[i] = qk_fmod(a[i], b[i]);
  }
#undef EACH
#undef EACH_AS_ASKED
#undef EACH_STORED
}

INLINE const void *round_values(void *to, const float *from, size_t count) {
  compute(QK_OP_ROUND_TO_HALF, ROUNDED, to, from, from, from, count);
  return to;
}

OUT_OF_LINE void look_up(float *restrict to, const float *from, const float *table, size_t count) {
  uint16_t indices[QK_CHUNK];
  compute(QK_OP_ROUND_TO_HALF, AS_HALF, indices, from, from, from, count);
  for (size_t i = 0; i < count; i++) to[i] = table[indices[i]];
}

typedef struct chunk {
  size_t row, column, rows, columns, pitch;
} chunk;

INLINE qk_view part_of(qk_view view, const chunk *at) {
  view.offset += (ptrdiff_t)at->row * view.row_stride + (ptrdiff_t)at->column * view.column_stride;
  return view;
}

/* Whether a view's part is laid out as a register, so that it can be read or written where it is. */
INLINE bool lies_as_register(const qk_view *view, const chunk *at, bool padded) {
  return view->column_stride == 1 && (at->rows == 1 || view->row_stride == (ptrdiff_t)at->pitch) &&
         (padded || at->columns == at->pitch);
}

INLINE const void *load_operand(qk_view view, bool padded, bool rounds, const chunk *at, qk_register *to) {
  const float *values = to->real;
  if (view.dtype == QK_FLOAT32 && lies_as_register(&view, at, padded)) values = (const float *)view.data + view.offset;
  else widen(to->real, at->pitch, &view, at->rows, at->columns);
  return rounds ? round_values(to, values, at->rows * at->pitch) : values;
}

/* `values` keeps what does not change from one chunk to the next, unless this chunk is `fresh`. */
INLINE void evaluate_chunk(const qk_program *program, size_t length, const qk_view *operands, const chunk *at, bool fresh,
                           const void **values, qk_register *registers) {
  size_t count = at->rows * at->pitch;
  for (size_t i = 0; i < length; i++) {
    const qk_instruction *next = &program->instructions[i];
    qk_register *result = &registers[i];
    if (next->op == QK_OP_LOAD) {
      const qk_view *operand = &operands[next->immediate];
      const bool padded = program->padded_operands >> next->immediate & 1;
      if (fresh || operand->row_stride) values[i] = load_operand(part_of(*operand, at), padded, next->rounds, at, result);
      continue;
    }
    values[i] = result;
    if (next->op == QK_OP_CONSTANT) {
      reals constant = qk_float_from_bits((uint32_t)next->immediate);
      for (size_t j = 0; fresh && j < count; j += LANES) store(result->real + j, constant);
    } else if (next->op == QK_OP_INT_CONSTANT) {
      for (size_t j = 0; fresh && j < count; j++) result->integer[j] = next->immediate;
    } else if (next->op == QK_OP_INT_LOAD) {
      qk_view view = part_of(operands[next->immediate], at);
      load_integers(result->integer, at->pitch, &view, at->rows, at->columns);
    } else if (qk_involves_integers(next->op)) {
      compute_integers(next, result, values[next->a], values[next->b], values[next->c], count);
    } else {
      compute(next->op, next->rounds ? ROUNDED : AS_IT_IS, result, values[next->a], values[next->b], values[next->c], count);
      if (next->rounds && !has_own_stores(next->op)) round_values(result, result->real, count);
    }
  }
}

/* Asks for the lines that a chunk will be stored in, so that they come while it is being computed. */
INLINE void prefetch_destination(const qk_view *to, const chunk *at) {
  const ptrdiff_t size = (ptrdiff_t)qk_element_size(to->dtype);
  for (ptrdiff_t row = 0; LANES > 1 && to->column_stride == 1 && row < (ptrdiff_t)at->rows; row++) {
    const char *first = (const char *)to->data + (to->offset + row * to->row_stride) * size;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)at->columns * size; i += CACHE_LINE) __builtin_prefetch(first + i, 1);
  }
}

static void evaluate(const qk_program *program, const qk_view *operands, const qk_view *out, size_t rows,
                     size_t columns, qk_scratch *scratch) {
  const void *values[QK_MAX_INSTRUCTIONS] = {scratch->registers};
  const size_t last = program->length - 1;
  const qk_instruction *ending = &program->instructions[last];
  const bool saturates = qk_ends_in_saturation(program, out->dtype);
  const bool may_store_itself = qk_is_real(out->dtype) && has_own_stores(ending->op);
  const int storing = out->dtype == QK_FLOAT16 ? AS_HALF : ending->rounds ? ROUNDED : AS_IT_IS;
  for (chunk at = {0}; at.column < columns; at.column += at.columns) {
    at.columns = qk_min(columns - at.column, QK_CHUNK);
    at.pitch = qk_round_up(at.columns, LANES);
    size_t rows_that_fit = QK_CHUNK / at.pitch;
    for (at.row = 0; at.row < rows; at.row += at.rows) {
      at.rows = qk_min(rows - at.row, rows_that_fit);
      const size_t count = at.rows * at.pitch;
      const qk_view to = part_of(*out, &at);
      prefetch_destination(&to, &at);
      const bool stores_itself = may_store_itself && lies_as_register(&to, &at, false);
      evaluate_chunk(program, program->length - (saturates || stores_itself), operands, &at, at.row == 0, values, scratch->registers);
      if (program->table) {
        look_up(scratch->registers[last + 1].real, values[last], program->table, count);
        narrow(&to, scratch->registers[last + 1].real, at.pitch, at.rows, at.columns);
      } else if (stores_itself) {
        void *first = (char *)to.data + to.offset * (storing == AS_HALF ? 2 : 4);
        compute(ending->op, storing, first, values[ending->a], values[ending->b], values[ending->c], count);
      } else if (saturates) {
        saturate(&to, values[ending->a], at.pitch, at.rows, at.columns);
      } else if (qk_is_integer(to.dtype)) {
        store_integers(&to, values[last], at.pitch, at.rows, at.columns);
      } else {
        narrow(&to, values[last], at.pitch, at.rows, at.columns);
      }
    }
  }
}
