/* A plan, bound to sizes and memory. bind.c sets those up, and run.c walks the steps. */
#ifndef QK_GRAPH_H
#define QK_GRAPH_H

#include "plan.h"
#include "step.h"

typedef struct qk_size_value {
  int64_t value;
  bool provisional; /* It depends on an extent that this run has yet to find, and stands at that extent's maximum. */
  bool found;       /* For an extent: this run has found it. */
} qk_size_value;

typedef struct qk_memory {
  char *base;
  size_t capacity;
  bool missing; /* Its last writer produced nothing. */
} qk_memory;

struct qk_graph {
  qk_plan plan;
  qk_scratch *scratch;

  bool bound;
  size_t *input_sizes;
  qk_size_value *sizes;
  qk_tensor *tensors;
  qk_memory *memories;
  char *arena;
  size_t arena_bytes;

  /* The steps' arguments, laid end to end. */
  qk_step *steps;
  qk_tensor *operands;
  int64_t *ints;
  float *floats;

  size_t position;
  qk_status waiting; /* QK_PAUSED or QK_HOST_STEP while a run can be resumed. */
  size_t extent;
};

/* Works out sizes and shapes again, after extents were found or forgotten. Memory stays where it is. */
qk_status qk_graph_reshape(qk_graph *graph);

/* Puts every extent back at its maximum. */
void qk_graph_forget_extents(qk_graph *graph);

/* Gives a step the current shapes and parameters. */
void qk_graph_refresh_step(qk_graph *graph, size_t index);

#endif
