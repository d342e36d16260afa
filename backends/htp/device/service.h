/* One context binary behind the messages of qk_messages.h. FastRPC, the emulator link and local callers all use it. */
#ifndef QK_SERVICE_H
#define QK_SERVICE_H

#include "qk_messages.h"
#include "qnnkit_binary.h"

/* Laid out as a buffer among FastRPC's arguments. */
typedef struct qk_span {
  void *data;
  size_t size;
} qk_span;

typedef struct qk_service qk_service;

/* NULL: no memory. */
qk_service *qk_service_open(void);
void qk_service_close(qk_service *service);

/* `buffers` holds those in, then those out. Different graphs may run at once. Returns the reply's status. */
qk_status qk_service_call(qk_service *service, const qk_span *buffers, size_t in_count, size_t out_count);

#endif
