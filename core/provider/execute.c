/* Runs: checks the client's tensors against the graph's, and hands the engine plain buffers. */
#include "provider.h"

/* What stands behind one buffer. */
typedef struct {
  const Qnn_Tensor_t *tensor;
  qp_memory *memory; /* held */
} binding;

/* One allocation: this, then a buffer and then a binding for each input and each output. */
typedef struct {
  qp_run run;
  qp_graph *graph; /* held */
  qp_signal *signal;
  qp_recording recording;
  binding *bindings;
} job;

static uint32_t input_count(const qp_graph *graph) { return graph->description.numGraphInputs; }
static uint32_t output_count(const qp_graph *graph) { return graph->description.numGraphOutputs; }

static qp_code refuse(const job *job, qp_code code, const Qnn_Tensor_t *declared, const char *cause) {
  return qp_fail(job->graph, code, "Graph '%s' cannot run with tensor '%s': %s.", job->graph->name, declared->v2.name,
                 cause);
}

/* A tensor whose sizes are all fixed may come without them. */
static qp_code read_dimensions(const job *job, const Qnn_Tensor_t *declared, const Qnn_TensorV1_t *given, bool is_input,
                               qp_buffer *buffer) {
  const uint32_t rank = declared->v2.rank, *limits = declared->v2.dimensions;
  if (given->dimensions && given->rank != rank)
    return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared, "its rank is not the one it was created with");
  for (uint32_t axis = rank; axis--;) { /* the batch comes last: it is judged only if the rest fit */
    bool dynamic = qp_is_dynamic(declared, axis);
    if (dynamic && !given->dimensions)
      return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared, "it is dynamic, so it needs a dimensions array");
    uint32_t size = given->dimensions && (is_input || !dynamic) ? given->dimensions[axis] : limits[axis];
    buffer->dimensions[axis] = size;
    if (dynamic ? size <= limits[axis] : size == limits[axis]) continue;
    bool is_multiple = !axis && limits[0] && size > limits[0] && size % limits[0] == 0;
    qp_code code = dynamic       ? QNN_GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE
                   : is_multiple ? QNN_GRAPH_ERROR_UNSUPPORTED_FEATURE
                                 : QNN_GRAPH_ERROR_INVALID_TENSOR;
    return qp_fail(job->graph, code, "Axis %u of tensor '%s' has size %u, but was created with %s %u. %s.", axis,
                   declared->v2.name, size, dynamic ? "a maximum of" : "the fixed size", limits[axis],
                   dynamic ? "Create it with a larger maximum" : "Create it as dynamic to vary it");
  }
  return QNN_SUCCESS;
}

static qp_code find_data(const job *job, const Qnn_Tensor_t *declared, binding *binding, qp_buffer *buffer) {
  const Qnn_TensorV1_t *given = &binding->tensor->v1;
  /* QNN_TENSOR_INIT leaves memType undefined, and Qualcomm's library runs such a tensor as RAW. */
  if (given->memType == QNN_TENSORMEMTYPE_RAW || given->memType == QNN_TENSORMEMTYPE_UNDEFINED) {
    buffer->data = given->clientBuf.data;
    buffer->capacity = buffer->data ? given->clientBuf.dataSize : 0;
    if ((uintptr_t)buffer->data % qp_element_size(given->dataType) == 0) return QNN_SUCCESS;
    return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared, "its data is not aligned to the size of an element");
  }
  if (given->memType != QNN_TENSORMEMTYPE_MEMHANDLE)
    return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared, "its memType must be RAW or MEMHANDLE");
  qp_memory *memory = binding->memory = qp_hold(given->memHandle, QP_MEMORY);
  if (!memory || memory->object.parent != job->graph->object.parent)
    return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared,
                  "its memory is not, or no longer, registered with this context");
  if (memory->type != given->dataType)
    return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared, "its memory was registered with another dataType");
  buffer->data = memory->mapping.data;
  buffer->capacity = memory->size;
  return QNN_SUCCESS;
}

static qp_code bind_one(const job *job, const Qnn_Tensor_t *declared, bool is_input, binding *binding,
                        qp_buffer *buffer) {
  const Qnn_TensorV1_t *given = &binding->tensor->v1;
  if (given->dataType != declared->v2.dataType)
    return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, declared, "its dataType is not the one it was created with");
  qp_code code = read_dimensions(job, declared, given, is_input, buffer);
  if (!code) code = find_data(job, declared, binding, buffer);
  if (code) return code;
  for (uint32_t axis = 0; !is_input && axis < declared->v2.rank; axis++)
    if (qp_is_dynamic(declared, axis)) return QNN_SUCCESS; /* only the run will tell its size */
  uint64_t size = qp_byte_size(given->dataType, declared->v2.rank, buffer->dimensions);
  if (buffer->capacity >= size) return QNN_SUCCESS;
  return qp_fail(job->graph, QNN_GRAPH_ERROR_INVALID_TENSOR, "Tensor '%s' takes %U bytes, but its buffer holds %U.",
                 declared->v2.name, size, buffer->capacity);
}

/* The client's tensors may come in any order. The search starts where the usual order has them. */
static qp_code bind_all(const job *job, const Qnn_Tensor_t *declared, const Qnn_Tensor_t *given, uint32_t count,
                        bool is_input, binding *bindings, qp_buffer *buffers) {
  for (uint32_t i = 0; i < count; i++) {
    for (uint32_t step = 0; step < count && !bindings[i].tensor; step++) {
      const Qnn_Tensor_t *candidate = &given[(i + step) % count];
      if (qp_has_known_version(candidate) && candidate->v1.id == declared[i].v2.id) bindings[i].tensor = candidate;
    }
    if (!bindings[i].tensor)
      return refuse(job, QNN_GRAPH_ERROR_INVALID_TENSOR, &declared[i],
                    "no tensor of version 1 or 2 with its id was passed");
    qp_code code = bind_one(job, &declared[i], is_input, &bindings[i], &buffers[i]);
    if (code) return code;
  }
  return QNN_SUCCESS;
}

static void report_outputs(const job *job, bool ran) {
  for (uint32_t i = 0; i < output_count(job->graph); i++) {
    const Qnn_Tensor_t *declared = &job->graph->description.graphOutputs[i];
    const qp_buffer *buffer = &job->run.outputs[i];
    Qnn_Tensor_t *tensor = (Qnn_Tensor_t *)job->bindings[input_count(job->graph) + i].tensor;
    if (!tensor) continue;
    bool produced = ran && buffer->produced;
    if (tensor->version == QNN_TENSOR_VERSION_2) tensor->v2.isProduced = produced;
    for (uint32_t axis = 0; produced && axis < declared->v2.rank; axis++)
      if (qp_is_dynamic(declared, axis)) tensor->v1.dimensions[axis] = buffer->dimensions[axis];
  }
}

static qp_code end(job *job, qp_code code) {
  qp_graph *graph = job->graph;
  report_outputs(job, !code || code == QNN_GRAPH_ERROR_EARLY_TERMINATION);
  qp_end_recording(&job->recording, QNN_PROFILE_EVENTTYPE_EXECUTE, graph->name);
  for (uint32_t i = 0; i < input_count(graph) + output_count(graph); i++) qp_drop(job->bindings[i].memory);
  qp_detach_signal(job->signal);
  qp_platform_free(job);
  qp_drop(graph);
  return code;
}

static Qnn_ErrorHandle_t finish(qp_run *run, qp_code code) {
  job *self = (job *)run;
  return end(self, qp_answer(self->graph, &run->call, code));
}

static qp_code check_call(const qp_graph *graph, const Qnn_Tensor_t *inputs, uint32_t inputs_given,
                          const Qnn_Tensor_t *outputs, uint32_t outputs_given) {
  if (!qp_is_finalized(graph))
    return qp_fail(graph, QNN_GRAPH_ERROR_GRAPH_NOT_FINALIZED, "Call graphFinalize on graph '%s' before running it.",
                   graph->name);
  if (graph->disabled)
    return qp_fail(graph, QNN_GRAPH_ERROR_DISABLED, "Graph '%s' was not among those enabled at loading.", graph->name);
  if (!inputs != !inputs_given || !outputs != !outputs_given)
    return qp_fail(graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT,
                   "An array of tensors must be NULL if, and only if, its count is 0.");
  if (inputs_given != input_count(graph) || outputs_given != output_count(graph))
    return qp_fail(graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT,
                   "Graph '%s' has %u inputs and %u outputs, but was given %u and %u.", graph->name, input_count(graph),
                   output_count(graph), inputs_given, outputs_given);
  return QNN_SUCCESS;
}

static job *new_job(qp_graph *graph) {
  size_t count = (size_t)input_count(graph) + output_count(graph);
  job *self = qp_platform_allocate(sizeof *self + count * (sizeof(qp_buffer) + sizeof(binding)));
  if (!self) return NULL;
  self->graph = graph;
  self->run.inputs = (qp_buffer *)(self + 1);
  self->run.outputs = self->run.inputs + input_count(graph);
  self->run.finish = finish;
  self->bindings = (binding *)(self->run.inputs + count);
  return self;
}

static qp_code begin(Qnn_GraphHandle_t handle, const Qnn_Tensor_t *inputs, uint32_t inputs_given, Qnn_Tensor_t *outputs,
                     uint32_t outputs_given, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal, job **out) {
  qp_graph *graph = qp_hold(handle, QP_GRAPH);
  if (!graph) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_HANDLE, QP_GRAPH);
  qp_code code = check_call(graph, inputs, inputs_given, outputs, outputs_given);
  job *self = code ? NULL : new_job(graph);
  if (!self) {
    if (!code) code = qp_out_of_memory(graph);
    qp_drop(graph);
    return code;
  }
  const QnnSystemContext_GraphInfoV1_t *declared = &graph->description;
  qp_run *run = &self->run;
  /* Outputs first, so that a refused input leaves none of them marked as produced. */
  code = bind_all(self, declared->graphOutputs, outputs, outputs_given, false, self->bindings + inputs_given,
                  run->outputs);
  if (!code) code = bind_all(self, declared->graphInputs, inputs, inputs_given, true, self->bindings, run->inputs);
  if (!code) code = qp_attach_signal(graph, signal, run, &self->signal);
  if (!code) code = qp_begin_recording(&run->call, &self->recording, profile, graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT);
  if (code) return end(self, code);
  *out = self;
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_graphExecute(Qnn_GraphHandle_t graph, const Qnn_Tensor_t *inputs, uint32_t inputs_given,
                                  Qnn_Tensor_t *outputs, uint32_t outputs_given, Qnn_ProfileHandle_t profile,
                                  Qnn_SignalHandle_t signal) {
  job *self = NULL;
  qp_code code = begin(graph, inputs, inputs_given, outputs, outputs_given, profile, signal, &self);
  if (code) return code;
  code = qp_the_engine->execute ? qp_the_engine->execute(&self->run, self->graph->inner)
                                : QNN_GRAPH_ERROR_UNSUPPORTED_FEATURE;
  return finish(&self->run, code);
}

Qnn_ErrorHandle_t qp_graphExecuteAsync(Qnn_GraphHandle_t graph, const Qnn_Tensor_t *inputs, uint32_t inputs_given,
                                       Qnn_Tensor_t *outputs, uint32_t outputs_given, Qnn_ProfileHandle_t profile,
                                       Qnn_SignalHandle_t signal, Qnn_NotifyFn_t notify, void *parameter) {
  job *self = NULL;
  qp_code code = begin(graph, inputs, inputs_given, outputs, outputs_given, profile, signal, &self);
  if (code) return code;
  self->run.notify = notify;
  self->run.notify_parameter = parameter;
  code = qp_the_engine->submit ? qp_the_engine->submit(&self->run, self->graph->inner)
                               : QNN_GRAPH_ERROR_UNSUPPORTED_FEATURE;
  return code ? finish(&self->run, code) : QNN_SUCCESS;
}
