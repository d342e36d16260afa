/* FastRPC's calling convention, for both of its ends. */
#ifndef QK_FASTRPC_H
#define QK_FASTRPC_H

#include "service.h"

/* FastRPC itself calls the first two when a handle is opened and closed. */
enum { QK_METHOD_OPEN, QK_METHOD_CLOSE, QK_METHOD_CALL };
enum { QK_FASTRPC_BUFFERS = 255 }; /* In each direction. */

/* Buffers in, buffers out, handles in, handles out: in that order. */
typedef union qk_remote_argument {
  qk_span buffer;
  uint64_t handle;
} qk_remote_argument;

_Static_assert(sizeof(qk_remote_argument) == sizeof(qk_span), "an array of spans is an array of arguments");

/* One word gives the method and counts the arguments. */
static inline uint32_t qk_scalars(uint32_t method, size_t in_count, size_t out_count) {
  return method << 24 | (uint32_t)in_count << 16 | (uint32_t)out_count << 8;
}

#endif
