/* Backends: starting the engine, capabilities, op packages and validation. */
#include "provider.h"

const qp_engine *qp_the_engine;

static qp_code start_engine(Qnn_LogHandle_t logger) {
  qp_call call = {0};
  const qp_engine *engine = qp_start_engine(&call);
  if (!engine) {
    /* Nothing else will work either, so this is said even to a client that asked for no log. */
    if (!logger) qp_platform_log(QNN_LOG_LEVEL_ERROR, call.message);
    return qp_fail(&(qp_object){.logger = logger}, QNN_BACKEND_ERROR_CANNOT_INITIALIZE, "%s", call.message);
  }
  qp_platform_lock();
  if (!qp_the_engine) qp_the_engine = engine;
  qp_platform_unlock();
  return QNN_SUCCESS;
}

qp_code qp_answer(const void *about, const qp_call *call, qp_code code) {
  if (!code) return QNN_SUCCESS;
  if (call->message[0]) return qp_fail(about, code, "%s", call->message);
  if (code != QNN_COMMON_ERROR_NOT_SUPPORTED) return qp_fail(about, code, "The call failed with code %u.", code);
  return qp_fail(about, code, "This library does not offer that call. propertyHasCapability tells what it does.");
}

static bool is_known_key(QnnProperty_Key_t key) {
  static const QnnProperty_Key_t ranges[][2] = {
      {QNN_PROPERTY_GROUP_CORE, QNN_PROPERTY_GROUP_CORE},
      {QNN_PROPERTY_GROUP_BACKEND, QNN_PROPERTY_BACKEND_SUPPORT_CUSTOM_PROPERTY},
      {QNN_PROPERTY_GROUP_CONTEXT, QNN_PROPERTY_CONTEXT_SUPPORT_BINARY_SECTION_UPDATES},
      {QNN_PROPERTY_GROUP_GRAPH, QNN_PROPERTY_GRAPH_SUPPORT_UPDATABLE_WEIGHTS_BINARY_SECTION_CREATION},
      {QNN_PROPERTY_GROUP_OP_PACKAGE, QNN_PROPERTY_OP_PACKAGE_SUPPORTS_DUPLICATE_NAMES},
      {QNN_PROPERTY_GROUP_TENSOR, QNN_PROPERTY_TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_FLOAT_BLOCK},
      {QNN_PROPERTY_GROUP_ERROR, QNN_PROPERTY_ERROR_GET_VERBOSE_MESSAGE},
      {QNN_PROPERTY_GROUP_MEMORY, QNN_PROPERTY_MEMORY_SUPPORT_MEM_TYPE_DMA_BUF},
      {QNN_PROPERTY_GROUP_SIGNAL, QNN_PROPERTY_SIGNAL_SUPPORT_TIMEOUT},
      {QNN_PROPERTY_GROUP_LOG, QNN_PROPERTY_LOG_SUPPORTS_DEFAULT_STREAM},
      {QNN_PROPERTY_GROUP_PROFILE, QNN_PROPERTY_PROFILE_SUPPORT_OPTRACE_CONFIG},
      {QNN_PROPERTY_GROUP_DEVICE, QNN_PROPERTY_DEVICE_SUPPORT_INFRASTRUCTURE},
      {QNN_PROPERTY_GROUP_CUSTOM, QNN_PROPERTY_CUSTOM_HTP_UNSIGNED_PD_SUPPORT},
  };
  for (size_t i = 0; i < QP_COUNT(ranges); i++)
    if (ranges[i][0] <= key && key <= ranges[i][1]) return true;
  return false;
}

static bool supports(const qp_engine *engine, QnnProperty_Key_t key) {
  switch (key) {
    case QNN_PROPERTY_GROUP_CORE:
    case QNN_PROPERTY_GROUP_BACKEND:
    case QNN_PROPERTY_GROUP_CONTEXT:
    case QNN_PROPERTY_CONTEXT_SUPPORT_CONFIGURATION:
    case QNN_PROPERTY_GROUP_GRAPH:
    case QNN_PROPERTY_GRAPH_SUPPORT_CONFIG:
    case QNN_PROPERTY_GRAPH_SUPPORT_EXECUTE:
    case QNN_PROPERTY_GRAPH_SUPPORT_CONTINUOUS_PROFILING:
    case QNN_PROPERTY_GRAPH_SUPPORT_EXECUTE_PER_API_PROFILING:
    case QNN_PROPERTY_GROUP_TENSOR:
    case QNN_PROPERTY_TENSOR_SUPPORT_MEMHANDLE_TYPE:
    case QNN_PROPERTY_GROUP_ERROR:
    case QNN_PROPERTY_ERROR_GET_VERBOSE_MESSAGE:
    case QNN_PROPERTY_GROUP_MEMORY:
    case QNN_PROPERTY_MEMORY_SUPPORT_MEM_TYPE_ION:
    case QNN_PROPERTY_MEMORY_SUPPORT_MEM_TYPE_CUSTOM:
    case QNN_PROPERTY_MEMORY_SUPPORT_MEM_TYPE_DMA_BUF:
    case QNN_PROPERTY_GROUP_LOG:
    case QNN_PROPERTY_LOG_SUPPORTS_DEFAULT_STREAM:
    case QNN_PROPERTY_GROUP_PROFILE:
    case QNN_PROPERTY_PROFILE_SUPPORT_MAX_EVENTS_CONFIG:
    case QNN_PROPERTY_PROFILE_SUPPORTS_EXTENDED_EVENT:
    case QNN_PROPERTY_GROUP_DEVICE:
    case QNN_PROPERTY_DEVICE_SUPPORT_INFRASTRUCTURE: return true;
    case QNN_PROPERTY_BACKEND_SUPPORT_OP_PACKAGE: return engine->register_package != NULL;
    case QNN_PROPERTY_CONTEXT_SUPPORT_CACHING:
    case QNN_PROPERTY_CONTEXT_SUPPORT_CONFIG_ENABLE_GRAPHS:
    case QNN_PROPERTY_CONTEXT_SUPPORT_CONFIG_PERSISTENT_BINARY:
    case QNN_PROPERTY_CONTEXT_SUPPORT_VALIDATE_BINARY: return engine->load_context != NULL;
    case QNN_PROPERTY_BACKEND_SUPPORT_COMPOSITION:
    case QNN_PROPERTY_GRAPH_SUPPORT_ONLINE_PREPARE:
    case QNN_PROPERTY_GRAPH_SUPPORT_NULL_INPUTS:
    case QNN_PROPERTY_TENSOR_SUPPORT_CONTEXT_TENSORS:
    case QNN_PROPERTY_TENSOR_SUPPORT_RETRIEVE_RAW: return engine->create_graph != NULL;
    case QNN_PROPERTY_GRAPH_SUPPORT_ASYNC_EXECUTION: return engine->submit != NULL;
    case QNN_PROPERTY_GRAPH_SUPPORT_EXECUTE_ASYNC_SIGNAL:
      return engine->submit && supports(engine, QNN_PROPERTY_GROUP_SIGNAL);
    case QNN_PROPERTY_GRAPH_SUPPORT_SIGNALS:
    case QNN_PROPERTY_GRAPH_SUPPORT_EXECUTE_SIGNAL:
    case QNN_PROPERTY_SIGNAL_SUPPORT_ABORT:
    case QNN_PROPERTY_SIGNAL_SUPPORT_TIMEOUT: return supports(engine, QNN_PROPERTY_GROUP_SIGNAL);
    case QNN_PROPERTY_GRAPH_SUPPORT_PRIORITY_CONTROL: return engine->set_priority != NULL;
    case QNN_PROPERTY_GROUP_SIGNAL:
    case QNN_PROPERTY_GRAPH_SUPPORT_EARLY_TERMINATION:
    case QNN_PROPERTY_TENSOR_SUPPORT_DYNAMIC_DIMENSIONS:
    case QNN_PROPERTY_TENSOR_SUPPORT_SPARSITY:
    case QNN_PROPERTY_TENSOR_SUPPORT_QUANTIZATION_ENCODING_SCALE_OFFSET:
    case QNN_PROPERTY_TENSOR_SUPPORT_QUANTIZATION_ENCODING_AXIS_SCALE_OFFSET:
    case QNN_PROPERTY_TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_SCALE_OFFSET:
    case QNN_PROPERTY_TENSOR_SUPPORT_QUANTIZATION_ENCODING_BW_AXIS_SCALE_OFFSET:
      return engine->has_capability && engine->has_capability(key);
    default: return false;
  }
}

Qnn_ErrorHandle_t qp_propertyHasCapability(QnnProperty_Key_t key) {
  if (!is_known_key(key)) return QNN_PROPERTY_ERROR_UNKNOWN_KEY;
  return !start_engine(NULL) && supports(qp_the_engine, key) ? QNN_PROPERTY_SUPPORTED : QNN_PROPERTY_NOT_SUPPORTED;
}

Qnn_ErrorHandle_t qp_backendGetApiVersion(Qnn_ApiVersion_t *version) {
  if (!version) return qp_null_argument(NULL, QNN_BACKEND_ERROR_INVALID_ARGUMENT, "the version");
  *version = (Qnn_ApiVersion_t)QP_API_VERSION;
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_backendGetBuildId(const char **id) {
  if (!id) return qp_null_argument(NULL, QNN_BACKEND_ERROR_INVALID_ARGUMENT, "the build id");
  *id = QP_BUILD_ID;
  return QNN_SUCCESS;
}

/* Messages are always detailed, and the HTP's own options tune hardware that is not here. */
static qp_code check_config(const void *about, const QnnBackend_Config_t **config) {
  for (; config && *config; config++) {
    QnnBackend_ConfigOption_t option = (*config)->option;
    if (option == QNN_BACKEND_CONFIG_OPTION_PLATFORM)
      return qp_fail(about, QNN_BACKEND_ERROR_NOT_SUPPORTED, "This backend has no platform options: leave them out.");
    if (option != QNN_BACKEND_CONFIG_OPTION_CUSTOM && option != QNN_BACKEND_CONFIG_OPTION_ERROR_REPORTING)
      return qp_fail(about, QNN_BACKEND_ERROR_INVALID_CONFIG, "%u is no backend option.", option);
  }
  return QNN_SUCCESS;
}

static void clean_up(void *object) {
  qp_backend *backend = object;
  if (backend->inner && qp_the_engine->release_backend) qp_the_engine->release_backend(backend->inner);
}

qp_code qp_open_backend(qp_object *parent, Qnn_LogHandle_t logger, Qnn_BackendHandle_t *handle) {
  qp_code code = start_engine(logger);
  if (code) return code;
  qp_backend *backend = qp_new(QP_BACKEND, sizeof *backend, parent, clean_up);
  if (!backend) return qp_out_of_memory(NULL);
  backend->object.logger = logger;
  qp_call call = {0};
  code = QP_ASK(backend, &call, open_backend, &backend->inner);
  if (!code) return qp_publish(&backend->object, handle);
  qp_discard(&backend->object);
  return code;
}

Qnn_ErrorHandle_t qp_backendCreate(Qnn_LogHandle_t logger, const QnnBackend_Config_t **config,
                                   Qnn_BackendHandle_t *handle) {
  const qp_object about = {.logger = logger};
  if (!qp_logger_is_valid(logger)) return qp_bad_handle(QNN_BACKEND_ERROR_INVALID_HANDLE, QP_LOG);
  if (!handle) return qp_null_argument(&about, QNN_BACKEND_ERROR_INVALID_ARGUMENT, "the new backend");
  qp_code code = check_config(&about, config);
  return code ? code : qp_open_backend(NULL, logger, handle);
}

Qnn_ErrorHandle_t qp_backendSetConfig(Qnn_BackendHandle_t handle, const QnnBackend_Config_t **config) {
  qp_backend *backend = qp_hold(handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_BACKEND_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_code code = check_config(backend, config);
  qp_drop(backend);
  return code;
}

Qnn_ErrorHandle_t qp_backendRegisterOpPackage(Qnn_BackendHandle_t handle, const char *path, const char *symbol,
                                              const char *target) {
  (void)target; /* one package serves both preparing and running */
  qp_backend *backend = qp_hold(handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_BACKEND_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_call call = {0};
  qp_code code;
  if (!path || !symbol) code = qp_null_argument(backend, QNN_BACKEND_ERROR_INVALID_ARGUMENT, "the path or the symbol");
  else code = QP_ASK(backend, &call, register_package, backend->inner, path, symbol);
  qp_drop(backend);
  return code == QNN_COMMON_ERROR_NOT_SUPPORTED ? QNN_BACKEND_ERROR_NOT_SUPPORTED : code;
}

Qnn_ErrorHandle_t qp_backendGetSupportedOperations(Qnn_BackendHandle_t handle, uint32_t *count,
                                                   const QnnBackend_OperationName_t **operations) {
  qp_backend *backend = qp_hold(handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_BACKEND_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_call call = {0};
  qp_code code;
  if (!count || !operations) code = qp_null_argument(backend, QNN_BACKEND_ERROR_INVALID_ARGUMENT, "the list");
  else code = QP_ASK(backend, &call, list_operations, backend->inner, count, operations);
  qp_drop(backend);
  return code == QNN_COMMON_ERROR_NOT_SUPPORTED ? QNN_BACKEND_ERROR_NOT_SUPPORTED : code;
}

Qnn_ErrorHandle_t qp_backendValidateOpConfig(Qnn_BackendHandle_t handle, Qnn_OpConfig_t node) {
  qp_backend *backend = qp_hold(handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_BACKEND_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_call call = {0};
  qp_code code = qp_check_node(backend, QNN_OP_PACKAGE_ERROR_VALIDATION_FAILURE, &node, true);
  if (!code) code = QP_ASK(backend, &call, validate_node, backend->inner, &node.v1);
  qp_drop(backend);
  return code == QNN_COMMON_ERROR_NOT_SUPPORTED ? QNN_BACKEND_ERROR_NOT_SUPPORTED : code;
}

Qnn_ErrorHandle_t qp_backendFree(Qnn_BackendHandle_t handle) {
  return qp_destroy(handle, QP_BACKEND) ? QNN_SUCCESS : qp_bad_handle(QNN_BACKEND_ERROR_INVALID_HANDLE, QP_BACKEND);
}
