/* The encodings of a kernel's fixed-point tensors: a stored integer q stands for (q + offset) * scale. */
#ifndef QNNKIT_ENCODING_H
#define QNNKIT_ENCODING_H

#include "qnnkit_kernel.h"

typedef struct qk_encoding {
  size_t count;  /* 0 if the tensor is not fixed-point, 1 if it has one scale, and otherwise the size of `axis`. */
  uint32_t axis; /* Where count is above 1. */
  const float *scales;
  const float *offsets; /* Whole numbers. */
} qk_encoding;

/* The encoding of one of a call's `inputs` or `outputs`. */
static inline qk_encoding qk_encoding_of(const qk_call *call, const qk_tensor *tensor) {
  const float *next = call->version < 2 ? NULL : call->encodings;
  size_t left = next ? call->encoding_floats : 0;
  for (size_t i = 0; i < call->input_count + call->output_count; i++) {
    if (left < 2 || !(next[0] >= 0 && next[0] < 0x1p24f && next[1] >= 0 && next[1] < QK_MAX_RANK)) break;
    const size_t count = (uint32_t)next[0], floats = 2 + 2 * count;
    if (floats > left) break;
    if (tensor == (i < call->input_count ? call->inputs + i : call->outputs + (i - call->input_count))) {
      const qk_encoding found = {count, (uint32_t)next[1], next + 2, next + 2 + count};
      return found;
    }
    next += floats, left -= floats;
  }
  const qk_encoding none = {0, 0, NULL, NULL};
  return none;
}

/* `channel` is the index along the encoding's axis, or 0 if it has one scale. */
static inline float qk_real_from_fixed(int32_t stored, qk_encoding encoding, size_t channel) {
  return ((float)stored + encoding.offsets[channel]) * encoding.scales[channel];
}

/* Rounds to nearest, ties to even, and saturates to [lowest, highest], the limits of a type of up to 16 bits. */
static inline int32_t qk_fixed_from_real(float real, qk_encoding encoding, size_t channel, int32_t lowest,
                                         int32_t highest) {
  const float offset = encoding.offsets[channel], low = (float)lowest + offset, high = (float)highest + offset;
  float steps = real == real ? real / encoding.scales[channel] : 0;
  steps = steps < low ? low : steps > high ? high : steps;
  return (int32_t)(steps + 0x1.8p23f - 0x1.8p23f - offset); /* At that size, a float32's last bit is worth 1. */
}

#endif
