/* Casts and copies of adjacent elements in integer HVX. Each does as many whole vectors as `count` holds, at any
 * alignment, and returns how many elements that was. */
#ifndef QK_HVX_H
#define QK_HVX_H

#include "base.h"

#ifdef __HVX__
size_t qk_hvx_widen(float *to, const uint16_t *from, size_t count);
size_t qk_hvx_narrow(uint16_t *to, const float *from, size_t count);
size_t qk_hvx_copy(char *to, const char *from, size_t count);
#else
#define qk_hvx_widen(to, from, count) 0
#define qk_hvx_narrow(to, from, count) 0
#define qk_hvx_copy(to, from, count) 0
#endif

#endif
