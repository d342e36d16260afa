/* conv: tail(convolution + bias). Inputs: x; a packed [taps * channels, outputs] matrix for each group; an optional
 * bias; the tail's. Words: the tail, over (pixels, outputs); the geometry; the groups. */
#ifndef QK_CONV_H
#define QK_CONV_H

#include "geometry.h"
#include "product.h"

typedef struct qk_conv_job {
  qk_tail tail;
  qk_geometry geometry;
  qk_product product; /* Its batches are the groups. */
  size_t group_channels;
  const qk_tensor *x, *panels, *bias, *out;
} qk_conv_job;

#endif
