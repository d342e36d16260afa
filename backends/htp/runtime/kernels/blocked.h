/* Quantized weights for float activations: integer panels, with a scale and a zero point for each block of K. */
#ifndef QK_BLOCKED_H
#define QK_BLOCKED_H

#include "gemm.h"

typedef struct qk_blocked {
  qk_blocked_panel first;
  size_t panels, panel_bytes, panel_scales; /* The panels of one matrix, and the size of each. */
  const qk_integer_isa *integers;           /* NULL if the weights are to be dequantized. */
  const qk_tile_isa *tiles;                 /* NULL unless it can multiply those integers. */
  size_t group;                             /* The activations that share a scale. */
} qk_blocked;

/* Parameters: the weights' bits; the block size. Inputs: the panels, the scales and optional zero points. */
void qk_read_blocked(qk_reader *reader, const qk_call *call, const qk_tensor *inputs, size_t matrices, size_t k,
                     size_t columns, qk_blocked *blocked);

/* Panels count through the matrices. */
qk_blocked_panel qk_blocked_panel_at(const qk_blocked *blocked, size_t panel);

/* As qk_gemm_region, with one of the matrices. */
void qk_blocked_region(const qk_gemm *gemm, const qk_blocked *blocked, size_t matrix, qk_view bias,
                       const qk_region *region, const qk_destination *to, qk_scratch *scratch);

void qk_for_each_blocked_region(const qk_call *call, const qk_gemm *gemm, const qk_blocked *blocked,
                                qk_region_task *run, const void *job);

#endif
