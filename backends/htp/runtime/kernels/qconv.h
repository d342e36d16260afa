/* An integer convolution, as qconv.c has read it. */
#ifndef QK_QCONV_H
#define QK_QCONV_H

#include "geometry.h"
#include "qgemm.h"

typedef struct qk_qconv_job {
  qk_qgemm gemm; /* Its batches are the groups. */
  qk_geometry geometry;
  size_t group_channels;
  const qk_tensor *out;
} qk_qconv_job;

/* The size of the filters that Winograd's method derives from the stored ones; 0 where it does not pay. */
size_t qk_qwinograd_bytes(const qk_call *call, const qk_qconv_job *job);

/* False if the convolution must be computed directly. */
bool qk_try_qwinograd(const qk_call *call, const qk_qconv_job *job);

#endif
