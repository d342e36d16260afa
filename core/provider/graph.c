/* Graphs, from their creation until they are ready to run. */
#include "provider.h"

static qp_context *context_of(const qp_graph *graph) { return (qp_context *)graph->object.parent; }

bool qp_is_finalized(const qp_graph *graph) { return __atomic_load_n(&graph->finalized, __ATOMIC_ACQUIRE); }

bool qp_priority_is_valid(Qnn_Priority_t priority) {
  return priority == QNN_PRIORITY_LOW || priority == QNN_PRIORITY_NORMAL || priority == QNN_PRIORITY_NORMAL_HIGH ||
         priority == QNN_PRIORITY_HIGH;
}

qp_code qp_apply_priority(qp_graph *graph) {
  if (!qp_the_engine->set_priority) return QNN_SUCCESS;
  qp_platform_lock();
  Qnn_Priority_t priority = graph->priority != QNN_PRIORITY_UNDEFINED ? graph->priority : context_of(graph)->priority;
  qp_platform_unlock();
  qp_call call = {0};
  return QP_ASK(graph, &call, set_priority, graph->inner, priority);
}

/* Of the HTP's options only the precision changes results; the rest tune hardware that is not here. */
static qp_code set_custom_option(qp_graph *graph, const QnnHtpGraph_CustomConfig_t *custom) {
  if (!custom) return qp_null_argument(graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT, "the custom option");
  if (custom->option != QNN_HTP_GRAPH_CONFIG_OPTION_PRECISION) return QNN_SUCCESS;
  if (qp_is_finalized(graph))
    return qp_fail(graph, QNN_GRAPH_ERROR_GRAPH_FINALIZED, "Set the precision of graph '%s' before finalizing it.",
                   graph->name);
  if (custom->precision != QNN_PRECISION_FLOAT16 && custom->precision != QNN_PRECISION_FLOAT32)
    return qp_fail(graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT, "%u is no precision.", custom->precision);
  graph->strict_precision = custom->precision == QNN_PRECISION_FLOAT32;
  return QNN_SUCCESS;
}

static qp_code set_option(qp_graph *graph, const QnnGraph_Config_t *entry) {
  switch (entry->option) {
    case QNN_GRAPH_CONFIG_OPTION_CUSTOM: return set_custom_option(graph, entry->customConfig);
    case QNN_GRAPH_CONFIG_OPTION_PRIORITY:
      if (!qp_priority_is_valid(entry->priority))
        return qp_fail(graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT, "%u is no priority.", entry->priority);
      qp_platform_lock();
      graph->priority = entry->priority;
      qp_platform_unlock();
      return graph->inner ? qp_apply_priority(graph) : QNN_SUCCESS;
    case QNN_GRAPH_CONFIG_OPTION_PROFILE_HANDLE: return qp_bind_profile(graph, entry->profileHandle);
    case QNN_GRAPH_CONFIG_OPTION_SET_PROFILING_STATE:
    case QNN_GRAPH_CONFIG_OPTION_SET_PROFILING_NUM_EXECUTIONS:
    case QNN_GRAPH_CONFIG_OPTION_ENABLE_BINARY_SECTION_WEIGHTS_UPDATES:
      return qp_fail(graph, QNN_GRAPH_ERROR_UNSUPPORTED_FEATURE, "Graph option %u is not offered.", entry->option);
    default: return qp_fail(graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT, "%u is no graph option.", entry->option);
  }
}

static qp_code configure(qp_graph *graph, const QnnGraph_Config_t **config) {
  qp_code code = QNN_SUCCESS;
  for (; !code && config && *config; config++) code = set_option(graph, *config);
  return code;
}

static void clean_up(void *object) {
  qp_graph *graph = object;
  qp_bind_profile(graph, NULL);
  qp_platform_free(graph->name);
}

static qp_graph *new_graph(qp_context *context) {
  qp_graph *graph = qp_new(QP_GRAPH, sizeof *graph, &context->object, clean_up);
  if (graph) graph->priority = QNN_PRIORITY_UNDEFINED;
  return graph;
}

static qp_code publish_or_discard(qp_graph *graph, qp_code code, Qnn_GraphHandle_t *handle) {
  if (!code) code = qp_apply_priority(graph);
  if (!code) return qp_publish(&graph->object, handle);
  qp_discard(&graph->object);
  return code;
}

static qp_code complete_tensors(const qp_graph *graph, Qnn_Tensor_t *tensors, uint32_t count) {
  for (uint32_t i = 0; i < count; i++) {
    Qnn_TensorV2_t *tensor = &tensors[i].v2;
    if (tensor->rank > QP_MAX_RANK)
      return qp_fail(graph, QNN_COMMON_ERROR_NOT_SUPPORTED, "Tensor '%s' has more than %u axes.", tensor->name,
                     QP_MAX_RANK);
    if (!tensor->id) tensor->id = qp_tensor_id(tensor->name);
    tensor->memType = QNN_TENSORMEMTYPE_RAW;
  }
  return QNN_SUCCESS;
}

static qp_code become_ready(qp_graph *graph) {
  qp_call call = {0};
  QnnSystemContext_GraphInfoV1_t description = QNN_SYSTEM_CONTEXT_GRAPH_INFO_V1_INIT;
  qp_code code = QP_ASK(graph, &call, describe_graph, graph->inner, &description);
  if (!code) code = complete_tensors(graph, description.graphInputs, description.numGraphInputs);
  if (!code) code = complete_tensors(graph, description.graphOutputs, description.numGraphOutputs);
  qp_platform_lock();
  if (!code && !graph->finalized) {
    graph->description = description;
    __atomic_store_n(&graph->finalized, true, __ATOMIC_RELEASE);
  }
  qp_platform_unlock();
  return code;
}

qp_code qp_adopt_graph(qp_context *context, void *inner, const char *const *enabled) {
  qp_graph *graph = new_graph(context);
  if (!graph) return qp_out_of_memory(context);
  graph->inner = inner;
  qp_code code = become_ready(graph);
  if (!code && !(graph->name = qp_copy(graph->description.graphName))) code = qp_out_of_memory(context);
  graph->disabled = enabled != NULL;
  for (; !code && enabled && *enabled; enabled++)
    if (qp_same(*enabled, graph->name)) graph->disabled = false;
  return publish_or_discard(graph, code, &(Qnn_GraphHandle_t){NULL});
}

qp_graph *qp_hold_graph_named(qp_context *context, const char *name) {
  qp_graph *graph = NULL;
  while ((graph = qp_next_child(&context->object, QP_GRAPH, graph)) && !qp_same(graph->name, name)) continue;
  return graph;
}

static qp_code create(qp_context *context, const char *name, const QnnGraph_Config_t **config,
                      Qnn_GraphHandle_t *handle) {
  if (!handle) return qp_null_argument(context, QNN_GRAPH_ERROR_INVALID_ARGUMENT, "the new graph");
  if (!name || !*name) return qp_null_argument(context, QNN_GRAPH_ERROR_INVALID_NAME, "the graph's name");
  if (context->loaded)
    return qp_fail(context, QNN_COMMON_ERROR_OPERATION_NOT_PERMITTED,
                   "A context from a binary takes no new graphs. Create another context.");
  qp_graph *graph = qp_hold_graph_named(context, name);
  qp_drop(graph);
  if (graph) return qp_fail(context, QNN_GRAPH_ERROR_INVALID_NAME, "The context has a graph '%s' already.", name);

  if (!(graph = new_graph(context))) return qp_out_of_memory(context);
  qp_call call = {0};
  qp_code code = (graph->name = qp_copy(name)) ? configure(graph, config) : qp_out_of_memory(context);
  if (!code) code = QP_ASK(context, &call, create_graph, context->inner, name, &graph->inner);
  return publish_or_discard(graph, code, handle);
}

Qnn_ErrorHandle_t qp_graphCreate(Qnn_ContextHandle_t context_handle, const char *name, const QnnGraph_Config_t **config,
                                 Qnn_GraphHandle_t *handle) {
  qp_context *context = qp_hold(context_handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_HANDLE, QP_CONTEXT);
  qp_code code = create(context, name, config, handle);
  qp_drop(context);
  return code;
}

Qnn_ErrorHandle_t qp_graphRetrieve(Qnn_ContextHandle_t context_handle, const char *name, Qnn_GraphHandle_t *handle) {
  qp_context *context = qp_hold(context_handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_HANDLE, QP_CONTEXT);
  qp_code code = QNN_SUCCESS;
  qp_graph *graph = NULL;
  if (!name || !handle) code = qp_null_argument(context, QNN_GRAPH_ERROR_INVALID_NAME, "the name or the graph");
  else if ((graph = qp_hold_graph_named(context, name))) *handle = graph->object.handle;
  else code = qp_fail(context, QNN_GRAPH_ERROR_GRAPH_DOES_NOT_EXIST, "The context has no graph '%s'.", name);
  qp_drop(graph);
  qp_drop(context);
  return code;
}

Qnn_ErrorHandle_t qp_graphSetConfig(Qnn_GraphHandle_t handle, const QnnGraph_Config_t **config) {
  qp_graph *graph = qp_hold(handle, QP_GRAPH);
  if (!graph) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_HANDLE, QP_GRAPH);
  qp_code code = configure(graph, config);
  qp_drop(graph);
  return code;
}

Qnn_ErrorHandle_t qp_graphAddNode(Qnn_GraphHandle_t handle, Qnn_OpConfig_t node) {
  qp_graph *graph = qp_hold(handle, QP_GRAPH);
  if (!graph) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_HANDLE, QP_GRAPH);
  qp_call call = {0};
  qp_code code = qp_is_finalized(graph) ? qp_fail(graph, QNN_GRAPH_ERROR_GRAPH_FINALIZED,
                                                  "Graph '%s' is finalized: it takes no more nodes.", graph->name)
                                        : qp_check_node(graph, QNN_GRAPH_ERROR_INVALID_OP_CONFIG, &node, false);
  if (!code) code = QP_ASK(graph, &call, add_node, graph->inner, &node.v1);
  qp_drop(graph);
  return code;
}

static qp_code finalize(qp_graph *graph, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal) {
  if (signal)
    return qp_fail(graph, QNN_GRAPH_ERROR_UNSUPPORTED_FEATURE, "Finalizing cannot be stopped: pass no signal.");
  qp_call call = {0};
  qp_recording recording;
  qp_code code = qp_begin_recording(&call, &recording, profile, graph, QNN_GRAPH_ERROR_INVALID_ARGUMENT);
  if (code) return code;
  if (!qp_is_finalized(graph)) { /* some clients finalize a loaded graph too */
    code = QP_ASK(graph, &call, finalize_graph, graph->inner, !graph->strict_precision);
    if (!code) code = become_ready(graph);
  }
  qp_end_recording(&recording, QNN_PROFILE_EVENTTYPE_FINALIZE, graph->name);
  return code;
}

Qnn_ErrorHandle_t qp_graphFinalize(Qnn_GraphHandle_t handle, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal) {
  qp_graph *graph = qp_hold(handle, QP_GRAPH);
  if (!graph) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_HANDLE, QP_GRAPH);
  qp_code code = finalize(graph, profile, signal);
  qp_drop(graph);
  return code;
}
