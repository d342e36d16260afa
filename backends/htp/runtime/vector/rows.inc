/* Statistics along rows and columns. */

/* Makes a row's padding harmless to the next pass over it. */
INLINE void pad_row(float *row, size_t length, float padding) {
  size_t last = length / LANES * LANES;
  if (last < length) store(row + last, first_lanes(length - last) ? load(row + last) : splat(padding));
}

INLINE reals folded(uint32_t fold, reals a, reals b) {
  if (fold == QK_FOLD_SUM) return a + b;
  if (fold == QK_FOLD_PRODUCT) return a * b;
  return fold == QK_FOLD_MAX ? larger(a, b) : smaller(a, b);
}

/* Sets every lane of `total` to the fold of a row, in four chains, since each step waits for the last. */
#define FOLD_ROW(total, identity, step, fold)                                                   \
  {                                                                                             \
    reals chains[4] = {identity, identity, identity, identity};                                 \
    size_t first = 0;                                                                           \
    for (; first + 3 * LANES < length; first += 4 * LANES) {                                    \
      UNROLLED for (size_t chain = 0, i = first; chain < 4; chain++, i += LANES) chains[chain] = step(chains[chain], i); \
    }                                                                                           \
    for (; first < length; first += LANES) chains[0] = step(chains[0], first);                  \
    total = fold(fold(chains[0], chains[1]), fold(chains[2], chains[3]));                       \
    EACH_HALVING(distance) total = fold(total, swapped(total, distance));                       \
  }

INLINE reals added(reals a, reals b) { return a + b; }

/* NaN in `b` is skipped. */
INLINE reals greater(reals a, reals b) { return b > a ? b : a; }

INLINE reals fold_of_row(uint32_t fold, float *row, size_t length) {
  reals total;
  pad_row(row, length, qk_fold_identity(fold));
#define STEP(total, i) folded(fold, total, load(row + (i)))
#define FOLD(a, b) folded(fold, a, b)
  FOLD_ROW(total, splat(qk_fold_identity(fold)), STEP, FOLD)
#undef FOLD
#undef STEP
  return total;
}

static float fold_row(uint32_t fold, float *row, size_t length) {
  if (fold == QK_FOLD_SUM) return fold_of_row(QK_FOLD_SUM, row, length).x;
  return fold == QK_FOLD_MAX ? fold_of_row(QK_FOLD_MAX, row, length).x : fold_of_row(fold, row, length).x;
}

INLINE reals dot_of_rows(float *a, float *b, size_t length) {
  reals total;
  pad_row(a, length, 0), pad_row(b, length, 0);
#define STEP(total, i) multiply_add(load(a + (i)), load(b + (i)), total)
  FOLD_ROW(total, splat(0), STEP, added)
#undef STEP
  return total;
}

static float dot(float *a, float *b, size_t length) { return dot_of_rows(a, b, length).x; }

#define EACH_VECTOR for (float *at = row; at < row + length; at += LANES)

INLINE void softmax(float *row, size_t length, float beta, bool logarithmic) {
  if (beta != 1) EACH_VECTOR store(at, load(at) * beta);
  pad_row(row, length, -QK_INFINITY);
  reals peaks, sums = 0;
#define STEP(peaks, i) greater(peaks, load(row + (i))) /* A NaN spoils the sum instead. */
  FOLD_ROW(peaks, splat(-QK_INFINITY), STEP, greater)
#undef STEP
  EACH_VECTOR {
    reals shifted = load(at) - peaks, weight = exponential(shifted);
    store(at, logarithmic ? shifted : weight);
    sums += weight;
  }
  reals sum = sum_of_lanes(sums), by = logarithmic ? logarithm(sum) : 1 / sum;
  EACH_VECTOR store(at, logarithmic ? load(at) - by : load(at) * by);
}

INLINE void scale_to_unit(uint32_t norm, float epsilon, float *row, size_t length) {
  if (norm == QK_NORM_LAYER) {
    reals mean = fold_of_row(QK_FOLD_SUM, row, length) / (float)length;
    EACH_VECTOR store(at, load(at) - mean);
  }
  reals sum = dot_of_rows(row, row, length);
  reals scale = 1 / (norm == QK_NORM_L2 ? larger(__builtin_elementwise_sqrt(sum), splat(epsilon))
                                        : __builtin_elementwise_sqrt(sum / (float)length + epsilon));
  EACH_VECTOR store(at, load(at) * scale);
}

#undef EACH_VECTOR

static void normalize(uint32_t norm, float constant, float *row, size_t length) {
  if (norm == QK_NORM_SOFTMAX) softmax(row, length, constant, false);
  else if (norm == QK_NORM_LOG_SOFTMAX) softmax(row, length, constant, true);
  else scale_to_unit(norm, constant, row, length);
}

static void fold_columns(uint32_t fold, float *totals, const float *tile, size_t pitch, size_t rows, size_t columns) {
  for (size_t column = 0; column < columns; column += LANES) {
    reals total = qk_fold_identity(fold);
    for (size_t row = 0; row < rows; row++) total = folded(fold, total, load(tile + row * pitch + column));
    store(totals + column, folded(fold, load(totals + column), total));
  }
}

static void find_in_columns(uint32_t fold, float *best, int32_t *where, const float *tile, size_t pitch, size_t first,
                            size_t rows, size_t columns) {
  for (size_t column = 0; column < columns; column += LANES) {
    reals leader = load(best + column);
    ints found;
    qk_copy(&found, where + column, sizeof found);
    for (size_t row = 0; row < rows; row++) {
      reals x = load(tile + row * pitch + column);
      ints wins = ~(fold == QK_FOLD_ARGMAX ? x <= leader : x >= leader) & (leader == leader);
      leader = wins ? x : leader;
      found = wins ? (ints)(int32_t)(first + row) : found;
    }
    store(best + column, leader);
    qk_copy(where + column, &found, sizeof found);
  }
}
