/* What the scatters share. */
#ifndef QK_SCATTER_H
#define QK_SCATTER_H

#include "axis.h"

/* Floats that are folded, not replaced, must be float32. */
static inline uint32_t qk_read_scatter_fold(qk_reader *reader, uint32_t dtype) {
  const uint32_t fold = (uint32_t)qk_read_between(reader, QK_FOLD_SUM, QK_FOLD_REPLACE);
  qk_expect(reader, fold == QK_FOLD_REPLACE || (fold <= QK_FOLD_MIN && dtype != QK_FLOAT16 && dtype != QK_FLOAT64));
  return fold;
}

static inline void qk_fold_into(uint32_t fold, uint32_t dtype, void *to, const void *from, size_t count) {
  for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++) {
    if (dtype == QK_FLOAT32) {
      ((float *)to)[i] = qk_fold_floats(fold, ((float *)to)[i], ((const float *)from)[i]);
    } else {
      int64_t folded = qk_fold_integers(fold, dtype, qk_get_integer(to, dtype, i), qk_get_integer(from, dtype, i));
      qk_set_integer(to, dtype, i, dtype == QK_BOOL ? folded != 0 : folded);
    }
  }
}

#endif
