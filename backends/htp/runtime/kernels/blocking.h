/* Cuts a batched GEMM into regions that fit the caches, and shares them among the threads. */
#ifndef QK_BLOCKING_H
#define QK_BLOCKING_H

#include "epilogue.h"

typedef struct qk_gemm_sizes {
  size_t batches, rows, columns, k;
} qk_gemm_sizes;

/* Regions start at multiples of `tile_rows` and of 32 columns, and have no more rows, columns and sums than these. */
typedef struct qk_blocking {
  size_t tile_rows, rows, columns, sums;
} qk_blocking;

typedef void qk_region_task(const void *job, const qk_region *region, qk_scratch *scratch);

void qk_for_each_block(const qk_call *call, qk_gemm_sizes gemm, qk_blocking blocking, qk_region_task *run,
                       const void *job);

static inline int64_t qk_read_weight_bits(qk_reader *reader) {
  const int64_t bits = qk_read(reader);
  qk_expect(reader, bits == 4 || bits == 8);
  return bits;
}

static inline size_t qk_integer_panel_bytes(qk_reader *reader, size_t k, bool nibbles) {
  return qk_times(reader, qk_round_up(k, 8), QK_INTEGER_PANEL >> nibbles);
}

/* Where the i-th of `parts` nearly equal parts of `units` units begins. */
static inline size_t qk_boundary(size_t i, size_t parts, size_t units) {
  return i * (units / parts) + qk_min(i, units % parts);
}

#endif
