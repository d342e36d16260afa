/* The blocked GEMM under matmul and conv. They differ only in where A's rows come from. */
#ifndef QK_GEMM_H
#define QK_GEMM_H

#include "blocking.h"

/* Widens a region of A, whose columns are K, into rows of pitch QK_BLOCK_PITCH. */
typedef void qk_fetch(const void *source, const qk_region *region, float *to);

typedef struct qk_gemm {
  const qk_isa *isa;
  size_t batches, rows, columns, k;
  qk_fetch *fetch;
  const void *source;
  const qk_tile_isa *tiles; /* If not NULL, it multiplies in the place of `isa`. */
} qk_gemm;

/* One packed matrix, and its bias if it has one. */
typedef struct qk_weights {
  const void *panels;
  uint32_t dtype;
  qk_view bias;
} qk_weights;

/* Elements in a packed matrix. */
static inline size_t qk_packed_count(qk_reader *reader, size_t k, size_t columns) {
  return qk_times(reader, k, qk_round_up(columns, QK_PANEL_WIDTH));
}

/* Whether an optional bias is absent, or has this many real elements. */
static inline bool qk_is_bias(const qk_tensor *bias, size_t count) {
  return bias->dtype == QK_ABSENT || (qk_is_real(bias->dtype) && bias->count == count);
}

/* Where a region's sums go: through an epilogue, in whose space they lie at `placed`, to `out`. */
typedef struct qk_destination {
  const qk_epilogue *epilogue;
  qk_region placed;
  qk_view out;
} qk_destination;

/* Gives a GEMM to the matrix unit, if there is one and it pays. That must not depend on the rows, or a sample's result
 * would depend on its batch. */
void qk_choose_tiles(const qk_call *call, uint32_t a_dtype, uint32_t b_dtype, qk_gemm *gemm);

/* Computes a region, which starts at a panel and is no larger than a block. With no destination, the sums stay in
 * `sums`. */
void qk_gemm_region(const qk_gemm *gemm, const qk_weights *weights, const qk_region *region, float *sums, size_t pitch,
                    const qk_destination *to, qk_scratch *scratch);

/* Puts some columns of a bias, or zeros if it is absent, in scratch->bias. */
void qk_widen_bias(const qk_isa *isa, qk_view bias, size_t column, size_t columns, qk_scratch *scratch);

static inline qk_gemm_sizes qk_sizes_of(const qk_gemm *gemm) {
  return (qk_gemm_sizes){gemm->batches, gemm->rows, gemm->columns, gemm->k};
}

/* Calls `run` for regions that cover the GEMM, on all threads. */
void qk_for_each_region(const qk_call *call, const qk_gemm *gemm, qk_region_task *run, const void *job);

#endif
