/* What a built-in primitive gets beyond a package's qk_call, and the list of primitives.
 *
 * A plan may come from a damaged file, so each primitive checks its tensors and parameters before it touches data. */
#ifndef QK_STEP_H
#define QK_STEP_H

#include "tile_isa.h"
#include "reader.h"

typedef struct qk_step {
  qk_call call;
  const qk_isa *isa;
  const qk_integer_isa *integers;
  const qk_tile_isa *tiles;
  qk_pool *pool;
  qk_scratch *scratch;      /* The calling thread's. */
  uint32_t constant_inputs; /* A bit for each of the first inputs. */
  /* Memory that lasts as long as the graph, for a primitive that asks for it. It starts uninitialised and not ready. */
  void *state;
  size_t state_bytes;
  bool state_ready;
} qk_step;

static inline qk_step *qk_step_of(const qk_call *call) { return (qk_step *)call; }

/* A reader of a call's integer parameters, which has already failed unless the call has this many tensors. */
static inline qk_reader qk_parameters(const qk_call *call, size_t least_inputs, size_t outputs) {
  return (qk_reader){call->ints, call->int_count, call->input_count >= least_inputs && call->output_count == outputs};
}

/* How many of `count` items, each of about `cost` cycles, make a task that is worth handing to another thread. */
static inline size_t qk_items_per_task(const qk_call *call, size_t count, size_t cost) {
  enum { WORTHWHILE_CYCLES = 20000, TASKS_PER_THREAD = 8 };
  size_t worthwhile = qk_ceil_div(WORTHWHILE_CYCLES, qk_max(cost, 1));
  return qk_max(worthwhile, qk_ceil_div(count, call->threads * TASKS_PER_THREAD));
}

static inline bool qk_holds(const qk_tensor *tensor, uint32_t dtype, size_t count) {
  return tensor->dtype == dtype && tensor->count == count;
}

/* Whether a step must ignore its state: on its first run, and when its optional reset input is true. */
static inline bool qk_starts_afresh(const qk_step *step, const qk_tensor *reset) {
  return !step->state_ready || (qk_holds(reset, QK_BOOL, 1) && *(const uint8_t *)reset->data);
}

/* The lasting memory that a kernel wants for a call whose shapes are known, though not its data. */
typedef size_t qk_state_size(const qk_call *call);
size_t qk_state_bytes(qk_kernel *kernel, const qk_call *call);

qk_kernel qk_attention, qk_buffer, qk_check_sparse, qk_concat, qk_conv, qk_gather, qk_gather_elements,
    qk_grouped_attention, qk_gru, qk_lstm, qk_map, qk_matmul, qk_nonzero, qk_normalize, qk_pack, qk_random, qk_reduce,
    qk_regions, qk_scan, qk_scatter, qk_scatter_elements, qk_suppress, qk_top_k, qk_window;
qk_kernel qk_lookup, qk_qadd, qk_qconv, qk_qmatmul, qk_qmultiply, qk_qpack, qk_qwindow, qk_wconv, qk_wgather,
    qk_wmatmul;
qk_state_size qk_buffer_state_bytes, qk_conv_state_bytes, qk_map_state_bytes, qk_qconv_state_bytes,
    qk_random_state_bytes, qk_recurrent_state_bytes;

#endif
