/* Gathers a convolution's windows from the image, as the rows of a GEMM's A. */
#ifndef QK_IM2COL_H
#define QK_IM2COL_H

#include "epilogue.h"
#include "geometry.h"

typedef struct qk_im2col {
  const qk_geometry *geometry;
  const qk_tensor *x;
  size_t group_channels;
  /* Fills a part of the region from a view of x, or with padding if that is NULL. Each row is filled from left to
   * right, so it may write past the end of a part. */
  void (*put)(void *target, const qk_region *part, const qk_view *from);
  void *target;
} qk_im2col;

/* The region's batch is a group, its rows are pixels, and its columns are K. */
void qk_gather_windows(const qk_im2col *im2col, const qk_region *region);

#endif
