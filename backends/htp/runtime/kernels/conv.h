/* conv: epilogue(convolution + bias). Inputs: x; a packed [taps * channels, outputs] matrix for each group; an optional
 * bias; the epilogue's. Parameters: the epilogue, over (pixels, outputs); the geometry; the groups. */
#ifndef QK_CONV_H
#define QK_CONV_H

#include "geometry.h"
#include "gemm.h"

typedef struct qk_conv_job {
  qk_epilogue epilogue;
  qk_geometry geometry;
  qk_gemm gemm; /* Its batches are the groups. */
  size_t group_channels;
  const qk_tensor *x, *panels, *bias, *out;
} qk_conv_job;

/* The size of the filters that Winograd's method derives from the stored ones; 0 where it does not pay. */
size_t qk_winograd_bytes(const qk_call *call, const qk_conv_job *job);

/* False if the convolution must be computed directly. */
bool qk_try_winograd(const qk_call *call, const qk_conv_job *job);

#endif
