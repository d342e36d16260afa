/* A stored graph's name, inputs and outputs in QNN's structures, which outlive the binary. */
#ifndef QK_DESCRIPTION_H
#define QK_DESCRIPTION_H

#include "qnnkit_binary.h"
#include "qp_engine.h"

/* `description` must be zeroed, and must be freed whatever the result. False: no memory. */
bool qk_describe(const qk_stored_graph *graph, QnnSystemContext_GraphInfoV1_t *description);
void qk_free_description(const QnnSystemContext_GraphInfoV1_t *description);

/* To be freed with qp_platform_free; NULL if there is no memory. */
char *qk_copy_text(const char *text);

#endif
