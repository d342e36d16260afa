/* Opens and closes graphs. */
#include "graph.h"

#include "platform.h"

static void run_in_parallel(const qk_call *call, size_t count, qk_task *task, void *context) {
  const qk_step *step = qk_step_of(call);
  qk_pool_run(step->pool, count, task, context, step->scratch);
}

static bool allocate_tables(qk_graph *graph) {
  const qk_plan *plan = &graph->plan;
  return (graph->scratch = qk_allocate(sizeof *graph->scratch)) &&
         (graph->input_sizes = qk_allocate_array(plan->input_size_count, sizeof *graph->input_sizes)) &&
         (graph->sizes = qk_allocate_array(plan->size_count, sizeof *graph->sizes)) &&
         (graph->tensors = qk_allocate_array(plan->tensor_count, sizeof *graph->tensors)) &&
         (graph->memories = qk_allocate_array(qk_memory_count(plan), sizeof *graph->memories)) &&
         (graph->operands = qk_allocate_array(plan->operand_count, sizeof *graph->operands)) &&
         (graph->ints = qk_allocate_array(plan->int_count, sizeof *graph->ints)) &&
         (graph->floats = qk_allocate_array(plan->float_count, sizeof *graph->floats)) &&
         (graph->steps = qk_allocate_array(plan->step_count, sizeof *graph->steps));
}

static void lay_out_steps(qk_graph *graph, qk_pool *pool, const qk_kernel_set *kernels) {
  qk_tensor *operands = graph->operands;
  int64_t *ints = graph->ints;
  float *floats = graph->floats;
  for (size_t i = 0; i < graph->plan.step_count; i++) {
    const qk_plan_step *planned = &graph->plan.steps[i];
    qk_call call = {
        .version = QK_KERNEL_VERSION,
        .threads = qk_pool_threads(pool),
        .inputs = operands,
        .input_count = planned->input_count,
        .outputs = operands + planned->input_count,
        .output_count = planned->output_count,
        .ints = ints,
        .int_count = planned->int_count,
        .floats = floats,
        .float_count = planned->float_count,
        .extent = planned->extent >= 0 ? &graph->extent : NULL,
        .parallel = run_in_parallel,
    };
    for (size_t j = 0; j < planned->float_count && !call.encodings; j++) {
      if (planned->floats[j] != QK_ENCODINGS_FOLLOW) continue;
      call.float_count = j;
      call.encodings = floats + j + 1;
      call.encoding_floats = planned->float_count - j - 1;
    }
    graph->steps[i] = (qk_step){.call = call,
                                .isa = kernels->floats,
                                .integers = kernels->integers,
                                .tiles = kernels->tiles,
                                .pool = pool,
                                .scratch = graph->scratch};
    for (size_t j = 0; j < planned->float_count; j++) *floats++ = qk_float_from_bits((uint32_t)planned->floats[j]);
    for (size_t j = 0; j < qk_min(planned->input_count, 32); j++) {
      size_t memory = planned->operands[j] < 0 ? 0 : graph->plan.tensors[planned->operands[j]].memory;
      bool constant = memory >= qk_first_constant(&graph->plan) && memory < qk_first_slot(&graph->plan);
      graph->steps[i].constant_inputs |= (uint32_t)constant << j;
    }
    operands += planned->input_count + planned->output_count;
    ints += planned->int_count;
  }
}

qk_status qk_graph_open(const qk_plan_source *source, qk_pool *pool, size_t isa, qk_graph **opened) {
  *opened = NULL;
  if (!qk_kernel_set_at(isa)) return QK_INVALID;
  qk_graph *graph = qk_allocate_array(1, sizeof *graph);
  if (!graph) return QK_NO_MEMORY;
  qk_status status = qk_plan_read(&graph->plan, source);
  if (status == QK_OK && !allocate_tables(graph)) status = QK_NO_MEMORY;
  if (status != QK_OK) {
    qk_graph_close(graph);
    return status;
  }
  for (size_t i = 0; i < graph->plan.constant_count; i++) {
    const qk_bytes *constant = &graph->plan.constants[i];
    graph->memories[qk_first_constant(&graph->plan) + i] = (qk_memory){(char *)constant->data, constant->size, false};
  }
  lay_out_steps(graph, pool, qk_kernel_set_at(isa));
  *opened = graph;
  return QK_OK;
}

void qk_graph_close(qk_graph *graph) {
  if (!graph) return;
  for (size_t i = 0; graph->steps && i < graph->plan.step_count; i++) qk_free(graph->steps[i].state);
  qk_plan_free(&graph->plan);
  void *owned[] = {graph->scratch,  graph->input_sizes, graph->sizes, graph->tensors,
                   graph->memories, graph->arena,       graph->steps, graph->operands,
                   graph->ints,     graph->floats,      graph};
  for (size_t i = 0; i < QK_COUNT_OF(owned); i++) qk_free(owned[i]);
}

const qk_tensor *qk_graph_output(const qk_graph *graph, size_t index) {
  return index < graph->plan.output_count ? &graph->tensors[graph->plan.input_count + index] : NULL;
}

bool qk_graph_produced(const qk_graph *graph, size_t output) {
  return output < graph->plan.output_count && !graph->memories[graph->plan.input_count + output].missing;
}

size_t qk_graph_position(const qk_graph *graph) { return graph->position; }

const qk_call *qk_graph_host_call(const qk_graph *graph) {
  return graph->waiting == QK_HOST_STEP ? &graph->steps[graph->position].call : NULL;
}
