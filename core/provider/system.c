/* The System interface. The same library serves it, under a second name: libQnnSystem.so.
 *
 * A system context describes a binary by loading it into a backend of its own. */
#include "provider.h"

typedef struct description {
  struct description *next;
  QnnSystemContext_BinaryInfo_t info;
  QnnSystemContext_GraphInfo_t graphs[];
} description;

typedef struct {
  qp_object object;
  description *descriptions;
} system_context;

static void clean_up(void *object) {
  system_context *system = object;
  for (description *entry; (entry = system->descriptions); qp_platform_free(entry)) system->descriptions = entry->next;
}

static Qnn_ErrorHandle_t create(QnnSystemContext_Handle_t *handle) {
  if (!handle) return qp_null_argument(NULL, QNN_SYSTEM_CONTEXT_ERROR_INVALID_ARGUMENT, "the new system context");
  system_context *system = qp_new(QP_SYSTEM, sizeof *system, NULL, clean_up);
  return system ? qp_publish(&system->object, handle) : qp_out_of_memory(NULL);
}

static description *describe(const qp_context *context, uint64_t size) {
  static const Qnn_ApiVersion_t version = QP_API_VERSION;
  /* Its only children are its graphs. */
  description *entry = qp_platform_allocate(sizeof *entry + context->object.children * sizeof entry->graphs[0]);
  if (!entry) return NULL;
  uint32_t count = 0;
  for (qp_graph *graph = NULL; (graph = qp_next_child(&context->object, QP_GRAPH, graph)); count++) {
    entry->graphs[count].version = QNN_SYSTEM_CONTEXT_GRAPH_INFO_VERSION_1;
    entry->graphs[count].graphInfoV1 = graph->description;
  }
  entry->info.version = QNN_SYSTEM_CONTEXT_BINARY_INFO_VERSION_1;
  entry->info.contextBinaryInfoV1 = (QnnSystemContext_BinaryInfoV1_t){
      .backendId = QNN_BACKEND_ID_HTP,
      .buildId = QP_BUILD_ID,
      .coreApiVersion = version.coreApiVersion,
      .backendApiVersion = version.backendApiVersion,
      .socVersion = "",
      .contextBlobSize = size,
      .numGraphs = count,
      .graphs = entry->graphs,
  };
  return entry;
}

static qp_code read_binary(system_context *system, const void *binary, uint64_t size,
                           const QnnSystemContext_BinaryInfo_t **info) {
  if (!binary || !size || !info)
    return qp_null_argument(NULL, QNN_SYSTEM_CONTEXT_ERROR_INVALID_ARGUMENT, "the binary or its description");
  Qnn_Handle_t handle;
  if (qp_open_backend(&system->object, NULL, &handle)) return QNN_SYSTEM_CONTEXT_ERROR_OPERATION_FAILED;
  qp_backend *backend = qp_hold(handle, QP_BACKEND);
  qp_code code = qp_load_context(backend, &(qp_context_options){.describe_only = true}, binary, size, &handle);
  qp_drop(backend);
  if (code) {
    bool malformed = code == QNN_CONTEXT_ERROR_BINARY_VERSION || code == QNN_CONTEXT_ERROR_CREATE_FROM_BINARY;
    return malformed ? QNN_SYSTEM_CONTEXT_ERROR_MALFORMED_BINARY : QNN_SYSTEM_CONTEXT_ERROR_OPERATION_FAILED;
  }
  qp_context *context = qp_hold(handle, QP_CONTEXT);
  description *entry = describe(context, size);
  qp_drop(context);
  if (!entry) return qp_out_of_memory(NULL);
  qp_platform_lock();
  entry->next = system->descriptions;
  system->descriptions = entry;
  qp_platform_unlock();
  *info = &entry->info;
  return QNN_SUCCESS;
}

static Qnn_ErrorHandle_t get_metadata(QnnSystemContext_Handle_t handle, const void *binary, uint64_t size,
                                      const QnnSystemContext_BinaryInfo_t **info) {
  system_context *system = qp_hold(handle, QP_SYSTEM);
  if (!system) return qp_bad_handle(QNN_SYSTEM_CONTEXT_ERROR_INVALID_HANDLE, QP_SYSTEM);
  qp_code code = read_binary(system, binary, size, info);
  qp_drop(system);
  return code;
}

static Qnn_ErrorHandle_t get_binary_info(QnnSystemContext_Handle_t handle, void *binary, uint64_t size,
                                         const QnnSystemContext_BinaryInfo_t **info,
                                         Qnn_ContextBinarySize_t *info_size) {
  if (info_size) *info_size = sizeof **info;
  return get_metadata(handle, binary, size, info);
}

static Qnn_ErrorHandle_t free_system(QnnSystemContext_Handle_t handle) {
  return qp_destroy(handle, QP_SYSTEM) ? QNN_SUCCESS
                                       : qp_bad_handle(QNN_SYSTEM_CONTEXT_ERROR_INVALID_HANDLE, QP_SYSTEM);
}

/* ONNX Runtime writes its own table of a profile's events only if it can also hand them over for the log that
 * Qualcomm's viewer reads. That format is not public, so the events are taken and no log is written. */
static Qnn_ErrorHandle_t open_profile_log(QnnSystemProfile_SerializationTarget_t where,
                                          QnnSystemProfile_SerializationTargetConfig_t *configs, uint32_t count,
                                          QnnSystemProfile_SerializationTargetHandle_t *handle) {
  (void)where, (void)configs, (void)count;
  return create(handle);
}

static Qnn_ErrorHandle_t take_profile_events(QnnSystemProfile_SerializationTargetHandle_t handle,
                                             const QnnSystemProfile_ProfileData_t **events, uint32_t count) {
  (void)events, (void)count;
  void *target = qp_hold(handle, QP_SYSTEM);
  qp_drop(target);
  return target ? QNN_SUCCESS : qp_bad_handle(QNN_SYSTEM_CONTEXT_ERROR_INVALID_HANDLE, QP_SYSTEM);
}

static const struct {
  QnnSystemInterface_t interface;
  void *later_slots[QP_LATER_SLOTS];
} provider = {
    .interface = {QNN_BACKEND_ID_NULL,
                  "qnnkit",
                  QP_SYSTEM_API_VERSION,
                  {{
                      .systemContextCreate = create,
                      .systemContextGetBinaryInfo = get_binary_info,
                      .systemContextGetMetaData = get_metadata,
                      .systemContextFree = free_system,
                      .systemLogCreate = qp_logCreate,
                      .systemLogSetLogLevel = qp_logSetLogLevel,
                      .systemLogFree = qp_logFree,
                      .systemProfileCreateSerializationTarget = open_profile_log,
                      .systemProfileSerializeEventData = take_profile_events,
                      .systemProfileFreeSerializationTarget = free_system,
                  }}},
};

QP_EXPORT Qnn_ErrorHandle_t QnnSystemInterface_getProviders(const QnnSystemInterface_t ***providers, uint32_t *count) {
  static const QnnSystemInterface_t *list[] = {&provider.interface};
  if (!providers || !count) return QNN_INTERFACE_ERROR_INVALID_PARAMETER;
  *providers = list;
  *count = QP_COUNT(list);
  return QNN_SUCCESS;
}
