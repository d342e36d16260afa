/* Statistics along rows and columns. */

/* Makes a row's padding harmless to the next pass over it. */
INLINE void pad_row(float *row, size_t length, float padding) {
  size_t last = (length - 1) / LANES * LANES;
  store(row + last, first_lanes(length - last) ? load(row + last) : splat(padding));
}

#define EACH_VECTOR for (float *at = row; at < row + length; at += LANES)

INLINE void softmax(float *row, size_t length, float beta, bool logarithmic) {
  if (beta != 1) EACH_VECTOR store(at, load(at) * beta);
  pad_row(row, length, -QK_INFINITY);
  reals peaks = -QK_INFINITY, sums = 0;
  EACH_VECTOR peaks = load(at) > peaks ? load(at) : peaks; /* A NaN is skipped here, and spoils the sum instead. */
  EACH_HALVING(distance) peaks = swapped(peaks, distance) > peaks ? swapped(peaks, distance) : peaks;
  EACH_VECTOR {
    reals shifted = load(at) - peaks, weight = exponential(shifted);
    store(at, logarithmic ? shifted : weight);
    sums += weight;
  }
  reals sum = sum_of_lanes(sums), by = logarithmic ? logarithm(sum) : 1 / sum;
  EACH_VECTOR store(at, logarithmic ? load(at) - by : load(at) * by);
}

INLINE void scale_to_unit(uint32_t norm, float epsilon, float *row, size_t length) {
  pad_row(row, length, 0);
  if (norm == QK_NORM_LAYER) {
    reals sums = 0;
    EACH_VECTOR sums += load(at);
    reals mean = sum_of_lanes(sums) / (float)length;
    EACH_VECTOR store(at, load(at) - mean);
    pad_row(row, length, 0);
  }
  reals squares = 0;
  EACH_VECTOR squares = multiply_add(load(at), load(at), squares);
  reals sum = sum_of_lanes(squares);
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

INLINE reals folded(uint32_t fold, reals a, reals b) {
  if (fold == QK_FOLD_SUM) return a + b;
  if (fold == QK_FOLD_PRODUCT) return a * b;
  return fold == QK_FOLD_MAX ? larger(a, b) : smaller(a, b);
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
