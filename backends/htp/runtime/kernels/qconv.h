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

#endif
