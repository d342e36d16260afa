/* From the inputs' shapes to every size, shape and arena offset. */
#include "graph.h"
#include "platform.h"

/* Stores function(a, b), and returns false if that overflows. */
static bool apply(uint32_t function, int64_t a, int64_t b, int64_t *result) {
  switch (function) {
    case QK_SIZE_ADD: return !__builtin_add_overflow(a, b, result);
    case QK_SIZE_MULTIPLY: return !__builtin_mul_overflow(a, b, result);
    case QK_SIZE_FLOORDIV:
      if (a == INT64_MIN) return false;
      *result = b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
      return true;
    case QK_SIZE_MIN: *result = a < b ? a : b; return true;
    case QK_SIZE_MAX: *result = a > b ? a : b; return true;
    default: *result = a == b || b == 1 ? a : a == 1 ? b : -1; return true;
  }
}

static qk_status evaluate_sizes(qk_graph *graph) {
  for (size_t i = 0; i < graph->plan.size_count; i++) {
    const qk_size *size = &graph->plan.sizes[i];
    qk_size_value *result = &graph->sizes[i];
    if (size->function == QK_SIZE_CONSTANT) {
      result->value = size->a;
    } else if (size->function == QK_SIZE_INPUT) {
      result->value = (int64_t)graph->input_sizes[size->a];
    } else if (size->function == QK_SIZE_EXTENT) {
      if (!result->found) result->value = graph->sizes[size->a].value;
      result->provisional = !result->found;
    } else {
      const qk_size_value *a = &graph->sizes[size->a], *b = &graph->sizes[size->b];
      result->provisional = a->provisional || b->provisional;
      /* Sizes that cannot be compared yet broadcast to at most the larger. */
      uint32_t function = result->provisional && size->function == QK_SIZE_BROADCAST ? QK_SIZE_MAX : size->function;
      if (!apply(function, a->value, b->value, &result->value)) return QK_BAD_SHAPE;
    }
  }
  for (size_t i = 0; i < graph->plan.guard_count; i++) {
    const qk_size_value *margin = &graph->sizes[graph->plan.guards[i]];
    if (margin->value >= 0 || margin->provisional) continue;
    graph->position = i;
    return QK_GUARD_FAILED;
  }
  return QK_OK;
}

static qk_status evaluate_shapes(qk_graph *graph) {
  qk_status status = evaluate_sizes(graph);
  qk_reader limits = {.ok = true};
  for (size_t i = 0; i < graph->plan.tensor_count && status == QK_OK; i++) {
    const qk_plan_tensor *planned = &graph->plan.tensors[i];
    qk_tensor *tensor = &graph->tensors[i];
    *tensor = (qk_tensor){.count = 1, .dtype = planned->dtype, .rank = planned->rank};
    for (size_t axis = 0; axis < planned->rank; axis++) {
      const qk_size_value *size = &graph->sizes[planned->shape[axis]];
      if (!qk_expect(&limits, size->value <= QK_SIZE_LIMIT && (size->value >= 0 || size->provisional))) break;
      tensor->shape[axis] = size->value < 0 ? 0 : (size_t)size->value;
      tensor->count = qk_times(&limits, tensor->count, tensor->shape[axis]);
    }
  }
  return limits.ok ? status : QK_BAD_SHAPE;
}

static size_t bytes_of(const qk_tensor *tensor) { return tensor->count * qk_element_size(tensor->dtype); }

static bool tensors_fit(const qk_graph *graph) {
  for (size_t i = 0; i < graph->plan.tensor_count; i++)
    if (bytes_of(&graph->tensors[i]) > graph->memories[graph->plan.tensors[i].memory].capacity) return false;
  return true;
}

static bool inputs_are_as_declared(const qk_graph *graph) {
  const size_t *given = graph->input_sizes;
  for (size_t i = 0; i < graph->plan.input_count; i++)
    for (size_t axis = 0; axis < graph->tensors[i].rank; axis++)
      if (graph->tensors[i].shape[axis] != *given++) return false;
  return true;
}

/* Tensors that share a slot are never alive together, so a slot is as large as its largest tensor. */
static qk_status place_slots(qk_graph *graph) {
  const qk_plan *plan = &graph->plan;
  qk_memory *slots = graph->memories + qk_first_slot(plan);
  for (size_t i = 0; i < plan->slot_count; i++) slots[i].capacity = 0;
  for (size_t i = 0; i < plan->tensor_count; i++) {
    qk_memory *memory = &graph->memories[plan->tensors[i].memory];
    size_t bytes = bytes_of(&graph->tensors[i]);
    if (i < qk_first_constant(plan)) memory->capacity = bytes;
    if (memory >= slots) memory->capacity = qk_max(memory->capacity, qk_round_up(bytes, QK_ALIGNMENT));
  }
  size_t total = 0;
  for (size_t i = 0; i < plan->slot_count; i++)
    if (__builtin_add_overflow(total, slots[i].capacity, &total)) return QK_NO_MEMORY;
  if (!graph->arena || total > graph->arena_bytes) {
    qk_free(graph->arena);
    graph->arena_bytes = total;
    if (!(graph->arena = qk_allocate(total))) return QK_NO_MEMORY;
  }
  for (size_t i = 0, offset = 0; i < plan->slot_count; offset += slots[i++].capacity)
    slots[i].base = graph->arena + offset;
  return QK_OK;
}

static qk_status provide_state(qk_graph *graph, size_t index) {
  qk_step *step = &graph->steps[index];
  size_t bytes = qk_state_bytes(graph->plan.steps[index].kernel, &step->call);
  if (bytes <= step->state_bytes) return QK_OK;
  qk_free(step->state);
  step->state = qk_allocate(bytes);
  step->state_bytes = step->state ? bytes : 0;
  step->state_ready = false;
  return step->state ? QK_OK : QK_NO_MEMORY;
}

void qk_graph_refresh_step(qk_graph *graph, size_t index) {
  const qk_plan_step *planned = &graph->plan.steps[index];
  const qk_call *call = &graph->steps[index].call;
  qk_tensor *operands = graph->operands + (call->inputs - graph->operands);
  int64_t *ints = graph->ints + (call->ints - graph->ints);
  for (size_t i = 0; i < planned->input_count + planned->output_count; i++)
    if (planned->operands[i] >= 0) operands[i] = graph->tensors[planned->operands[i]];
  for (size_t i = 0; i < planned->int_count; i++) ints[i] = graph->sizes[planned->ints[i]].value;
}

void qk_graph_forget_extents(qk_graph *graph) {
  for (size_t i = 0; i < graph->plan.size_count; i++) graph->sizes[i].found = false;
}

qk_status qk_graph_reshape(qk_graph *graph) {
  qk_status status = evaluate_shapes(graph);
  return status == QK_OK && !tensors_fit(graph) ? QK_BAD_SHAPE : status;
}

qk_status qk_graph_bind(qk_graph *graph, const size_t *sizes, size_t size_count) {
  graph->bound = false;
  graph->waiting = QK_OK;
  if (size_count != graph->plan.input_size_count) return QK_BAD_SHAPE;
  for (size_t i = 0; i < size_count; i++) graph->input_sizes[i] = sizes[i];
  qk_graph_forget_extents(graph);
  qk_status status = evaluate_shapes(graph);
  if (status == QK_OK) status = inputs_are_as_declared(graph) ? place_slots(graph) : QK_BAD_SHAPE;
  if (status == QK_OK && !tensors_fit(graph)) status = QK_BAD_SHAPE;
  for (size_t i = 0; i < graph->plan.step_count && status == QK_OK; i++) {
    qk_graph_refresh_step(graph, i);
    status = provide_state(graph, i);
  }
  graph->bound = status == QK_OK;
  return status;
}
