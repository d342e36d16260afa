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

INLINE void compute(uint32_t op, float *result, const float *a, const float *b, const float *c, size_t count) {
#define EACH(expression)                                                      \
  for (size_t i = 0; i < count; i += LANES) {                                 \
    __attribute__((unused)) reals x = load(a + i), y = load(b + i), z = load(c + i); \
    store(result + i, expression);                                            \
  }                                                                           \
  break
#define EACH_SCALAR(expression)                            \
  for (size_t i = 0; i < count; i++) result[i] = expression; \
  break
  switch (op) {
    case QK_OP_ROUND_TO_HALF: EACH(from_halves(to_halves(x)));
    case QK_OP_ADD: EACH(x + y);
    case QK_OP_SUBTRACT: EACH(x - y);
    case QK_OP_MULTIPLY: EACH(x * y);
    case QK_OP_DIVIDE: EACH(x / y);
    case QK_OP_MAX: EACH(larger(x, y));
    case QK_OP_MIN: EACH(smaller(x, y));
    case QK_OP_EQUAL: EACH(truth(x == y));
    case QK_OP_LESS: EACH(truth(x < y));
    case QK_OP_LESS_EQUAL: EACH(truth(x <= y));
    case QK_OP_SELECT: EACH(x != 0 ? y : z);
    case QK_OP_ABS: EACH(absolute(x));
    case QK_OP_NEGATE: EACH(-x);
    case QK_OP_FLOOR: EACH(floor_of(x));
    case QK_OP_RINT: EACH(nearest_integer(x));
    case QK_OP_SQRT: EACH(__builtin_elementwise_sqrt(x));
    case QK_OP_EXP: EACH(exponential(x));
    case QK_OP_LOG: EACH(logarithm(x));
    case QK_OP_TANH: EACH(hyperbolic_tangent(x));
    case QK_OP_SIGMOID: EACH(sigmoid(x));
    case QK_OP_GELU: EACH(gelu(x));
    case QK_OP_SIN: sines(result, a, count, 0, qk_sin); break;
    case QK_OP_COS: sines(result, a, count, 1, qk_cos); break;
    case QK_OP_POWER: EACH_SCALAR(qk_power(a[i], b[i]));
    case QK_OP_FMOD: EACH_SCALAR(qk_fmod(a[i], b[i]));
    case QK_OP_ATAN: EACH_SCALAR(qk_atan(a[i]));
  }
#undef EACH
#undef EACH_SCALAR
}

typedef struct chunk {
  size_t row, column, rows, columns, pitch;
} chunk;

INLINE qk_view part_of(qk_view view, const chunk *at) {
  view.offset += (ptrdiff_t)at->row * view.row_stride + (ptrdiff_t)at->column * view.column_stride;
  return view;
}

/* A float32 operand that is already laid out as a register is read where it is. */
INLINE const void *load_operand(qk_view view, const chunk *at, qk_register *to) {
  bool adjacent = view.column_stride == 1 && (at->rows == 1 || view.row_stride == (ptrdiff_t)at->pitch);
  if (view.dtype == QK_FLOAT32 && adjacent && at->columns == at->pitch) return (const float *)view.data + view.offset;
  widen(to->real, at->pitch, &view, at->rows, at->columns);
  return to;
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
      if (fresh || operand->row_stride) values[i] = load_operand(part_of(*operand, at), at, result);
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
      compute(next->op, result->real, values[next->a], values[next->b], values[next->c], count);
    }
  }
}

static void evaluate(const qk_program *program, const qk_view *operands, const qk_view *out, size_t rows,
                     size_t columns, qk_scratch *scratch) {
  const void *values[QK_MAX_INSTRUCTIONS] = {scratch->registers};
  const size_t last = program->length - 1;
  const bool saturates = qk_ends_in_saturation(program, out->dtype);
  for (chunk at = {0}; at.column < columns; at.column += at.columns) {
    at.columns = qk_min(columns - at.column, QK_CHUNK);
    at.pitch = qk_round_up(at.columns, LANES);
    size_t rows_that_fit = QK_CHUNK / at.pitch;
    for (at.row = 0; at.row < rows; at.row += at.rows) {
      at.rows = qk_min(rows - at.row, rows_that_fit);
      evaluate_chunk(program, program->length - saturates, operands, &at, at.row == 0, values, scratch->registers);
      qk_view to = part_of(*out, &at);
      if (saturates) saturate(&to, values[program->instructions[last].a], at.pitch, at.rows, at.columns);
      else if (qk_is_integer(to.dtype)) store_integers(&to, values[last], at.pitch, at.rows, at.columns);
      else narrow(&to, values[last], at.pitch, at.rows, at.columns);
    }
  }
}
