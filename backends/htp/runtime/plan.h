/* A plan after it has been read and checked. It never changes. docs/file-format.md specifies the words. */
#ifndef QK_PLAN_H
#define QK_PLAN_H

#include "base.h"

#define QK_ENCODINGS_FOLLOW (INT64_C(1) << 32)

typedef struct qk_size {
  uint32_t function;
  int64_t a, b;
} qk_size;

/* Memories are numbered: the inputs, the outputs, the constants, then the arena's slots. */
typedef struct qk_plan_tensor {
  size_t memory;
  uint32_t dtype, rank;
  const int64_t *shape; /* Entries of the size table. */
} qk_plan_tensor;

typedef struct qk_plan_step {
  qk_kernel *kernel;
  size_t kernel_number, input_count, output_count, int_count, float_count;
  int64_t extent;          /* The entry of the size table that this step finds, or -1. */
  const int64_t *operands; /* Tensors: inputs (-1 where absent), then outputs. */
  const int64_t *ints;     /* Entries of the size table. */
  const int64_t *floats;   /* Bits. A package's kernel may also have QK_ENCODINGS_FOLLOW, and then their bits. */
} qk_plan_step;

typedef struct qk_plan {
  int64_t *words;
  size_t input_count, output_count, constant_count, slot_count;
  size_t size_count, guard_count, tensor_count, step_count;
  size_t input_size_count, operand_count, int_count, float_count; /* Totals. */
  bool has_extents;
  qk_bytes *constants;
  qk_size *sizes;
  const int64_t *guards;   /* Entries of the size table that must not be negative. */
  qk_plan_tensor *tensors; /* The inputs and the outputs come first, each in the memory of its own number. */
  qk_plan_step *steps;
} qk_plan;

static inline size_t qk_first_constant(const qk_plan *plan) { return plan->input_count + plan->output_count; }
static inline size_t qk_first_slot(const qk_plan *plan) { return qk_first_constant(plan) + plan->constant_count; }
static inline size_t qk_memory_count(const qk_plan *plan) { return qk_first_slot(plan) + plan->slot_count; }

/* `plan` must be zeroed, and must be freed whatever the result. */
qk_status qk_plan_read(qk_plan *plan, const qk_plan_source *source);
void qk_plan_free(qk_plan *plan);

/* A zeroed array; NULL if there is no memory. */
void *qk_allocate_array(size_t count, size_t element_size);

#endif
