/* Contexts and their binaries. */
#include "provider.h"

typedef struct {
  qp_context_options options;
  Qnn_Priority_t priority;
  const char *const *enabled; /* NULL: every graph */
} settings;

static qp_code read_config(const void *about, qp_code invalid, const QnnContext_Config_t **config, settings *out) {
  for (; config && *config; config++) {
    const QnnContext_Config_t *entry = *config;
    switch (entry->option) {
      case QNN_CONTEXT_CONFIG_OPTION_PRIORITY:
        if (!qp_priority_is_valid(entry->priority))
          return qp_fail(about, invalid, "%u is no priority.", entry->priority);
        out->priority = entry->priority;
        break;
      case QNN_CONTEXT_CONFIG_ASYNC_EXECUTION_QUEUE_DEPTH:
        if (entry->asyncExeQueueDepth.type != QNN_CONTEXT_ASYNC_EXECUTION_QUEUE_DEPTH_TYPE_NUMERIC ||
            !entry->asyncExeQueueDepth.depth)
          return qp_fail(about, invalid, "The queue's depth must be of the NUMERIC type, and at least 1.");
        out->options.queue_depth = entry->asyncExeQueueDepth.depth;
        break;
      case QNN_CONTEXT_CONFIG_ENABLE_GRAPHS: out->enabled = entry->enableGraphs; break;
      case QNN_CONTEXT_CONFIG_PERSISTENT_BINARY: out->options.persistent = entry->isPersistentBinary; break;
      default: /* the others are hints, and change no result */
        if (entry->option > QNN_CONTEXT_CONFIG_GRAPH_RETENTION_ORDER)
          return qp_fail(about, invalid, "%u is no context option.", entry->option);
    }
  }
  return QNN_SUCCESS;
}

static void clean_up(void *object) {
  qp_context *context = object;
  if (context->inner && qp_the_engine->release_context) qp_the_engine->release_context(context->inner);
  qp_drop(context->device);
}

static qp_code new_context(qp_backend *backend, Qnn_DeviceHandle_t device, Qnn_Priority_t priority, qp_context **out) {
  qp_context *context = qp_new(QP_CONTEXT, sizeof *context, &backend->object, clean_up);
  if (!context) return qp_out_of_memory(backend);
  context->priority = priority;
  context->device = qp_hold(device, QP_DEVICE);
  if (device && !context->device) {
    qp_discard(&context->object);
    return qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_DEVICE);
  }
  *out = context;
  return QNN_SUCCESS;
}

static qp_code create(qp_backend *backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config,
                      Qnn_ContextHandle_t *handle) {
  if (!handle) return qp_null_argument(backend, QNN_CONTEXT_ERROR_INVALID_ARGUMENT, "the new context");
  settings chosen = {.priority = QNN_PRIORITY_DEFAULT};
  qp_context *context = NULL;
  qp_code code = read_config(backend, QNN_CONTEXT_ERROR_INVALID_CONFIG, config, &chosen);
  if (!code) code = new_context(backend, device, chosen.priority, &context);
  if (code) return code;
  qp_call call = {0};
  code = QP_ASK(backend, &call, create_context, backend->inner, &chosen.options, &context->inner);
  if (!code) return qp_publish(&context->object, handle);
  qp_discard(&context->object);
  return code;
}

Qnn_ErrorHandle_t qp_contextCreate(Qnn_BackendHandle_t backend_handle, Qnn_DeviceHandle_t device,
                                   const QnnContext_Config_t **config, Qnn_ContextHandle_t *handle) {
  qp_backend *backend = qp_hold(backend_handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_code code = create(backend, device, config, handle);
  qp_drop(backend);
  return code;
}

static qp_code adopt_graphs(qp_context *context, uint32_t count, const char *const *enabled) {
  for (uint32_t i = 0; i < count; i++) {
    qp_call call = {0};
    void *inner = NULL;
    qp_code code = QP_ASK(context, &call, loaded_graph, context->inner, i, &inner);
    if (!code) code = qp_adopt_graph(context, inner, enabled);
    if (code) return code;
  }
  for (; enabled && *enabled; enabled++) {
    qp_graph *graph = qp_hold_graph_named(context, *enabled);
    qp_drop(graph);
    if (!graph)
      return qp_fail(context, QNN_CONTEXT_ERROR_INVALID_CONFIG, "The binary has no graph '%s' to enable.", *enabled);
  }
  return QNN_SUCCESS;
}

static qp_code load(qp_call *call, qp_backend *backend, Qnn_DeviceHandle_t device, const settings *chosen,
                    const void *binary, uint64_t size, Qnn_ContextHandle_t *handle) {
  if (!binary || !size) return qp_null_argument(backend, QNN_CONTEXT_ERROR_INVALID_ARGUMENT, "the binary");
  qp_context *context = NULL;
  qp_code code = new_context(backend, device, chosen->priority, &context);
  if (code) return code;
  context->loaded = true;
  uint32_t count = 0;
  code = QP_ASK(backend, call, load_context, backend->inner, &chosen->options, binary, size, &context->inner, &count);
  if (code) {
    qp_discard(&context->object);
    return code;
  }
  Qnn_ContextHandle_t published;
  if ((code = qp_publish(&context->object, &published))) return code;
  if ((code = adopt_graphs(context, count, chosen->enabled))) qp_destroy(published, QP_CONTEXT);
  else *handle = published;
  return code;
}

qp_code qp_load_context(qp_backend *backend, const qp_context_options *options, const void *binary, uint64_t size,
                        Qnn_ContextHandle_t *handle) {
  qp_call call = {0};
  return load(&call, backend, NULL, &(settings){*options, QNN_PRIORITY_DEFAULT, NULL}, binary, size, handle);
}

Qnn_ErrorHandle_t qp_contextCreateFromBinary(Qnn_BackendHandle_t backend_handle, Qnn_DeviceHandle_t device,
                                             const QnnContext_Config_t **config, const void *binary,
                                             Qnn_ContextBinarySize_t size, Qnn_ContextHandle_t *handle,
                                             Qnn_ProfileHandle_t profile) {
  qp_backend *backend = qp_hold(backend_handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_BACKEND);
  settings chosen = {.priority = QNN_PRIORITY_DEFAULT};
  qp_call call = {0};
  qp_recording recording;
  qp_code code = handle ? read_config(backend, QNN_CONTEXT_ERROR_INVALID_CONFIG, config, &chosen)
                        : qp_null_argument(backend, QNN_CONTEXT_ERROR_INVALID_ARGUMENT, "the new context");
  if (!code) code = qp_begin_recording(&call, &recording, profile, NULL, QNN_CONTEXT_ERROR_INVALID_ARGUMENT);
  if (!code) {
    code = load(&call, backend, device, &chosen, binary, size, handle);
    qp_end_recording(&recording, QNN_PROFILE_EVENTTYPE_INIT, "load the context");
  }
  qp_drop(backend);
  return code;
}

Qnn_ErrorHandle_t qp_contextValidateBinary(Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device,
                                           const QnnContext_Config_t **config, const void *binary,
                                           Qnn_ContextBinarySize_t size) {
  Qnn_ContextHandle_t trial;
  Qnn_ErrorHandle_t code = qp_contextCreateFromBinary(backend, device, config, binary, size, &trial, NULL);
  if (!code) qp_destroy(trial, QP_CONTEXT);
  return code;
}

Qnn_ErrorHandle_t qp_contextSetConfig(Qnn_ContextHandle_t handle, const QnnContext_Config_t **config) {
  qp_context *context = qp_hold(handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_CONTEXT);
  settings chosen = {.priority = QNN_PRIORITY_UNDEFINED};
  qp_code code = read_config(context, QNN_CONTEXT_ERROR_INVALID_ARGUMENT, config, &chosen);
  if (!code && (chosen.options.queue_depth || chosen.enabled))
    code = qp_fail(context, QNN_CONTEXT_ERROR_INVALID_ARGUMENT,
                   "The queue's depth and the enabled graphs are chosen when the context is created.");
  if (!code && chosen.priority != QNN_PRIORITY_UNDEFINED) {
    qp_platform_lock();
    context->priority = chosen.priority;
    qp_platform_unlock();
    for (qp_graph *graph = NULL; (graph = qp_next_child(&context->object, QP_GRAPH, graph));)
      if (!code) code = qp_apply_priority(graph);
  }
  qp_drop(context);
  return code;
}

static qp_code save(qp_context *context, void *buffer, uint64_t capacity, uint64_t *size) {
  if (!size) return qp_null_argument(context, QNN_CONTEXT_ERROR_INVALID_ARGUMENT, "the size");
  if (context->loaded)
    return qp_fail(context, QNN_COMMON_ERROR_OPERATION_NOT_PERMITTED,
                   "This context came from a binary: keep that one.");
  qp_code code = QNN_SUCCESS;
  for (qp_graph *graph = NULL; (graph = qp_next_child(&context->object, QP_GRAPH, graph));)
    if (!code && !qp_is_finalized(graph))
      code = qp_fail(context, QNN_CONTEXT_ERROR_NOT_FINALIZED, "Finalize graph '%s' before saving its context.",
                     graph->name);
  qp_call call = {0};
  return code ? code : QP_ASK(context, &call, save_context, context->inner, buffer, capacity, size);
}

Qnn_ErrorHandle_t qp_contextGetBinarySize(Qnn_ContextHandle_t handle, Qnn_ContextBinarySize_t *size) {
  qp_context *context = qp_hold(handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_CONTEXT);
  qp_code code = save(context, NULL, 0, size);
  qp_drop(context);
  return code;
}

Qnn_ErrorHandle_t qp_contextGetBinary(Qnn_ContextHandle_t handle, void *buffer, Qnn_ContextBinarySize_t capacity,
                                      Qnn_ContextBinarySize_t *written) {
  qp_context *context = qp_hold(handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_CONTEXT);
  qp_code code = buffer ? save(context, buffer, capacity, written)
                        : qp_null_argument(context, QNN_CONTEXT_ERROR_INVALID_ARGUMENT, "the buffer");
  if (!code && *written > capacity) {
    code = qp_fail(context, QNN_CONTEXT_ERROR_INVALID_ARGUMENT,
                   "The binary takes %U bytes and the buffer holds %U. Ask contextGetBinarySize.", *written, capacity);
    *written = 0;
  }
  qp_drop(context);
  return code;
}

Qnn_ErrorHandle_t qp_contextFree(Qnn_ContextHandle_t handle, Qnn_ProfileHandle_t profile) {
  qp_call call = {0};
  qp_recording recording;
  qp_code code = qp_begin_recording(&call, &recording, profile, NULL, QNN_CONTEXT_ERROR_INVALID_ARGUMENT);
  if (code) return code;
  bool found = qp_destroy(handle, QP_CONTEXT);
  qp_end_recording(&recording, QNN_PROFILE_EVENTTYPE_DEINIT, "free the context");
  return found ? QNN_SUCCESS : qp_bad_handle(QNN_CONTEXT_ERROR_INVALID_HANDLE, QP_CONTEXT);
}
