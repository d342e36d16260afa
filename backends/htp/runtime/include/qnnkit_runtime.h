/* Executes the plans that qnnkit's htp backend prepares. It has no global state. */
#ifndef QNNKIT_RUNTIME_H
#define QNNKIT_RUNTIME_H

#include <stdbool.h>

#include "qnnkit_kernel.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The runtime's own results, beside those of kernels. */
enum {
  QK_PAUSED = 16,       /* The run stopped between steps, and can be resumed. */
  QK_HOST_STEP = 17,    /* The next step has no kernel: the caller computes it, then resumes. */
  QK_MALFORMED = 18,    /* The plan is not valid. */
  QK_BAD_SHAPE = 19,    /* An input's shape is not the declared one, or a size that follows from it cannot be. */
  QK_GUARD_FAILED = 20, /* The sizes break one of the plan's conditions. */
  QK_NO_MEMORY = 21
};

/* Worker threads. Any number of graphs may share them; a graph that finds them busy works alone. */
typedef struct qk_pool qk_pool;

/* `threads` counts the caller's. Workers start when first needed, and sleep when idle. NULL: no memory. */
qk_pool *qk_pool_create(uint32_t threads);
void qk_pool_destroy(qk_pool *pool);

/* The instruction sets that this processor can run, fastest first; NULL past the last. */
const char *qk_isa_name(size_t index);

/* The built-in kernel of this name, or NULL. */
qk_kernel *qk_find_primitive(const char *name);

typedef struct qk_bytes {
  const void *data;
  size_t size;
} qk_bytes;

/* A plan and what it refers to by number. Only the constants' bytes must outlive qk_graph_open. */
typedef struct qk_plan_source {
  const int64_t *words;
  size_t word_count;
  const qk_bytes *constants;
  size_t constant_count;
  qk_kernel *const *kernels; /* NULL marks steps that the caller computes. */
  size_t kernel_count;
} qk_plan_source;

/* A plan with its memory and its ops' lasting state. It serves one run at a time. */
typedef struct qk_graph qk_graph;

/* Checks every word of the plan. `pool` may be NULL. `isa` is an index of qk_isa_name. */
qk_status qk_graph_open(const qk_plan_source *source, qk_pool *pool, size_t isa, qk_graph **graph);
void qk_graph_close(qk_graph *graph);

/* Sets the inputs' shapes, one after another in `sizes`, for the runs that follow. All allocation happens here. */
qk_status qk_graph_bind(qk_graph *graph, const size_t *sizes, size_t size_count);

/* An output's type, or NULL past the last. A size that depends on data is its maximum after qk_graph_bind and its
 * actual value after a run. */
const qk_tensor *qk_graph_output(const qk_graph *graph, size_t index);
bool qk_graph_produced(const qk_graph *graph, size_t output);

typedef struct qk_run_options {
  const volatile int32_t *attention; /* If not NULL: the run pauses between steps while this is non-zero. */
  uint64_t time_slice_ns;            /* If not 0: the run also pauses after this long. */
  uint64_t *timings;                 /* If not NULL: each step's start and end, in ns of the monotonic clock. */
} qk_run_options;

/* `buffers` holds the inputs, then the outputs, each as large as qk_graph_bind made it. `options` may be NULL.
 * QK_NOT_PRODUCED means that the run is over, and that some output was not produced. */
qk_status qk_graph_run(qk_graph *graph, void *const *buffers, const qk_run_options *options);

/* Continues after QK_PAUSED, or after QK_HOST_STEP with that step's result. */
qk_status qk_graph_resume(qk_graph *graph, qk_status host_result, const qk_run_options *options);

/* The step at which a run stopped or, after QK_GUARD_FAILED, the guard. */
size_t qk_graph_position(const qk_graph *graph);

/* After QK_HOST_STEP: the call to answer. */
const qk_call *qk_graph_host_call(const qk_graph *graph);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
