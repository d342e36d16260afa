/* The way from the execute-only library to a service. A library has one of the files in links/. */
#ifndef QK_LINK_H
#define QK_LINK_H

#include "service.h"

typedef struct qk_link qk_link;

/* Whether the service is in this process, and so may keep reading the caller's memory. */
extern const bool qk_link_is_local;

/* Opens a new service. NULL: `failure` says why. */
qk_link *qk_link_open(qk_reply *failure);
void qk_link_close(qk_link *link);

/* As qk_service_call. The reply is filled in even if the service cannot be reached. */
void qk_link_call(qk_link *link, const qk_span *buffers, size_t in_count, size_t out_count);

#endif
