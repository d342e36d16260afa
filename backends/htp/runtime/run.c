/* Walks a graph's steps. A run can stop between any two and be resumed. */
#include "graph.h"
#include "platform.h"

static qk_memory *memory_of(qk_graph *graph, int64_t tensor) {
  return &graph->memories[graph->plan.tensors[tensor].memory];
}

/* Points the current step at its tensors, and returns whether all its inputs were produced. */
static bool prepare_step(qk_graph *graph) {
  const qk_plan_step *planned = &graph->plan.steps[graph->position];
  if (graph->plan.has_extents) qk_graph_refresh_step(graph, graph->position);
  if (planned->extent >= 0) graph->extent = (size_t)graph->sizes[planned->extent].value;
  qk_tensor *operands = graph->operands + (graph->steps[graph->position].call.inputs - graph->operands);
  bool ready = true;
  for (size_t i = 0; i < planned->input_count + planned->output_count; i++) {
    if (planned->operands[i] < 0) continue;
    const qk_memory *memory = memory_of(graph, planned->operands[i]);
    operands[i].data = memory->base;
    ready &= i >= planned->input_count || !memory->missing;
  }
  return ready;
}

static qk_status finish_step(qk_graph *graph, qk_status result) {
  const qk_plan_step *planned = &graph->plan.steps[graph->position];
  if (result != QK_OK && result != QK_NOT_PRODUCED) return result > QK_OK && result < QK_FAILED ? result : QK_FAILED;
  for (size_t i = 0; i < planned->output_count; i++)
    memory_of(graph, planned->operands[planned->input_count + i])->missing = result == QK_NOT_PRODUCED;
  if (planned->extent >= 0 && result == QK_OK) {
    qk_size_value *extent = &graph->sizes[planned->extent];
    if (graph->extent > (size_t)extent->value) return QK_BAD_SHAPE;
    *extent = (qk_size_value){.value = (int64_t)graph->extent, .found = true};
    qk_status status = qk_graph_reshape(graph);
    if (status != QK_OK) return status;
  }
  graph->position++;
  return QK_OK;
}

static qk_status run_steps(qk_graph *graph, const qk_run_options *given) {
  const qk_run_options options = given ? *given : (qk_run_options){0};
  bool sliced = options.time_slice_ns && graph->plan.step_count > 1;
  uint64_t start = sliced || options.timings ? qk_now_ns() : 0, deadline = start + options.time_slice_ns;
  while (graph->position < graph->plan.step_count) {
    size_t index = graph->position;
    if ((options.attention && __atomic_load_n(options.attention, __ATOMIC_RELAXED)) || (sliced && start > deadline))
      return graph->waiting = QK_PAUSED;
    qk_kernel *kernel = graph->plan.steps[index].kernel;
    bool ready = prepare_step(graph);
    if (ready && !kernel) return graph->waiting = QK_HOST_STEP;
    qk_status status = finish_step(graph, ready ? kernel(&graph->steps[index].call) : QK_NOT_PRODUCED);
    if (status != QK_OK) return status;
    if (options.timings) options.timings[2 * index] = start;
    if (sliced || options.timings) start = qk_now_ns();
    if (options.timings) options.timings[2 * index + 1] = start;
  }
  for (size_t i = 0; i < graph->plan.output_count; i++)
    if (!qk_graph_produced(graph, i)) return QK_NOT_PRODUCED;
  return QK_OK;
}

qk_status qk_graph_run(qk_graph *graph, void *const *buffers, const qk_run_options *options) {
  const qk_plan *plan = &graph->plan;
  graph->position = 0;
  graph->waiting = QK_OK;
  if (!graph->bound) return QK_BAD_SHAPE;
  if (plan->has_extents) {
    qk_graph_forget_extents(graph);
    qk_graph_reshape(graph); /* These are the sizes that were bound, so they fit. */
  }
  for (size_t i = 0; i < qk_first_constant(plan); i++) {
    graph->memories[i].base = buffers[i];
    graph->memories[i].missing = i >= plan->input_count;
  }
  return run_steps(graph, options);
}

qk_status qk_graph_resume(qk_graph *graph, qk_status host_result, const qk_run_options *options) {
  qk_status waiting = graph->waiting;
  graph->waiting = QK_OK;
  if (waiting == QK_OK) return QK_INVALID;
  qk_status status = waiting == QK_HOST_STEP ? finish_step(graph, host_result) : QK_OK;
  return status == QK_OK ? run_steps(graph, options) : status;
}
