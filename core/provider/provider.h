/* What the provider's files share. include/qp_engine.h says how the provider fits in. */
#ifndef QP_PROVIDER_H
#define QP_PROVIDER_H

#include "qnn_htp.h"
#include "qp_engine.h"

#define QP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* ---- handles.c: every object that a client can name ---- */

/* Children are destroyed in this order: a context's graphs may hold a profile. */
typedef enum {
  QP_GRAPH,
  QP_MEMORY,
  QP_CONTEXT,
  QP_SIGNAL,
  QP_PROFILE,
  QP_BACKEND,
  QP_DEVICE,
  QP_SYSTEM,
  QP_LOG,
  QP_KINDS,
} qp_kind;

/* The first member of each object. Whatever changes in an object is guarded by the platform's lock. */
typedef struct qp_object {
  Qnn_Handle_t handle;
  qp_kind kind;
  struct qp_object *parent;
  Qnn_LogHandle_t logger;
  uint32_t users, children;
  void (*clean_up)(void *object);
} qp_object;

/* A zeroed object with no handle yet, or NULL. It logs where its parent does. */
void *qp_new(qp_kind kind, size_t size, qp_object *parent, void (*clean_up)(void *object));
/* Gives the object a handle, and writes that out. On failure the object is discarded. */
qp_code qp_publish(qp_object *object, Qnn_Handle_t *handle);
void qp_discard(qp_object *unpublished);

/* The object, held until qp_drop; NULL if the handle is null, stale, foreign or of another kind. */
void *qp_hold(Qnn_Handle_t handle, qp_kind kind);
void qp_drop(void *object); /* takes NULL too */
/* Drops `previous` (NULL to begin) and holds the parent's next child of that kind, oldest first. */
void *qp_next_child(const qp_object *parent, qp_kind kind, void *previous);

/* Ends the handle at once, then waits for those who hold the object and destroys it with its
 * children. False if there was no such object. */
bool qp_destroy(Qnn_Handle_t handle, qp_kind kind);
/* The same, but a held object is left alone. Returns success, `invalid` or `busy`. */
qp_code qp_destroy_idle(Qnn_Handle_t handle, qp_kind kind, qp_code invalid, qp_code busy);

/* A handle as a small number, and back. */
uint32_t qp_serial(Qnn_Handle_t handle);
Qnn_Handle_t qp_handle_of(uint32_t serial);

/* ---- text.c ---- */

bool qp_same(const char *a, const char *b);
char *qp_copy(const char *text); /* NULL if memory ran out */
/* Knows %s, %u (uint32_t) and %U (uint64_t). Cuts what does not fit. */
void qp_format(char *text, size_t size, const char *format, va_list arguments);

/* ---- messages.c: failures and logs ---- */

/* Keeps the message for errorGetVerboseMessage, logs it for `about` (or NULL), and returns `code`. */
qp_code qp_fail(const void *about, qp_code code, const char *format, ...);
qp_code qp_bad_handle(qp_code code, qp_kind kind);
qp_code qp_null_argument(const void *about, qp_code code, const char *name);
qp_code qp_out_of_memory(const void *about);
void qp_log(Qnn_LogHandle_t logger, QnnLog_Level_t level, const char *message);
bool qp_logger_is_valid(Qnn_LogHandle_t logger); /* NULL is */

/* ---- backend.c ---- */

typedef struct {
  qp_object object;
  void *inner;
} qp_backend;

/* Set by the first call that needs it, and so before any backend exists. */
extern const qp_engine *qp_the_engine;

/* Calls the engine, and turns a missing function or a failure into a message. */
#define QP_ASK(about, call, function, ...) \
  qp_answer(                               \
      about, call,                         \
      qp_the_engine->function ? qp_the_engine->function(call, __VA_ARGS__) : (qp_code)QNN_COMMON_ERROR_NOT_SUPPORTED)
qp_code qp_answer(const void *about, const qp_call *call, qp_code code);
qp_code qp_open_backend(qp_object *parent, Qnn_LogHandle_t logger, Qnn_BackendHandle_t *handle);

/* ---- context.c and graph.c ---- */

typedef struct {
  qp_object object;
  void *inner;
  qp_object *device; /* held */
  Qnn_Priority_t priority;
  bool loaded;
} qp_context;

typedef struct qp_profile qp_profile;

typedef struct {
  qp_object object;
  void *inner;
  char *name;
  Qnn_Priority_t priority; /* UNDEFINED: the context's */
  qp_profile *profile;     /* held, and bound to this graph */
  bool strict_precision, disabled, finalized;
  QnnSystemContext_GraphInfoV1_t description; /* fixed once it is finalized */
} qp_graph;

qp_code qp_load_context(qp_backend *backend, const qp_context_options *options, const void *binary, uint64_t size,
                        Qnn_ContextHandle_t *handle);
qp_code qp_adopt_graph(qp_context *context, void *inner, const char *const *enabled);
qp_graph *qp_hold_graph_named(qp_context *context, const char *name);
qp_code qp_apply_priority(qp_graph *graph);
bool qp_priority_is_valid(Qnn_Priority_t priority);
bool qp_is_finalized(const qp_graph *graph);

/* ---- tensors.c ---- */

uint32_t qp_element_size(Qnn_DataType_t type); /* bytes, or 0 for no type that a tensor can have */
/* UINT64_MAX if the product overflows. */
uint64_t qp_byte_size(Qnn_DataType_t type, uint32_t rank, const uint32_t *dimensions);
uint32_t qp_tensor_id(const char *name);
bool qp_has_known_version(const Qnn_Tensor_t *tensor);
bool qp_is_dynamic(const Qnn_Tensor_t *tensor, uint32_t axis);
/* With `complete`, its tensors must be fit to be read, and not only to be named by their ids. */
qp_code qp_check_node(const void *about, qp_code code, const Qnn_OpConfig_t *node, bool complete);

/* ---- memory.c ---- */

typedef struct {
  qp_object object;
  qp_mapping mapping;
  uint64_t offset, size;
  Qnn_DataType_t type;
} qp_memory;

/* ---- signal.c ---- */

typedef struct qp_signal qp_signal;

/* Ties a signal (or NULL) to a run until qp_detach_signal. */
qp_code qp_attach_signal(const void *about, Qnn_SignalHandle_t handle, qp_run *run, qp_signal **signal);
void qp_detach_signal(qp_signal *signal);

/* ---- profile.c ---- */

typedef struct {
  QnnProfile_EventData_t data;
  uint64_t timestamp;
  uint32_t children; /* they follow it */
} qp_event;

/* The events of one call, until it ends and they move into its profile. */
typedef struct qp_recording {
  qp_profile *profile;
  bool continuous;
  uint64_t started;
  qp_event *events;
  uint32_t count, capacity;
} qp_recording;

/* Watches `call` with the profile of that handle, or else with the one bound to `graph`; both may
 * be NULL. A handle that cannot be used gives `invalid`. On success, qp_end_recording must follow. */
qp_code qp_begin_recording(qp_call *call, qp_recording *recording, Qnn_ProfileHandle_t handle, const qp_graph *graph,
                           qp_code invalid);
void qp_end_recording(qp_recording *recording, QnnProfile_EventType_t type, const char *name);
qp_code qp_bind_profile(qp_graph *graph, Qnn_ProfileHandle_t handle);

/* ---- The calls. Each is defined under its slot's name, and takes its type from the slot. ---- */

/* clang-format off */
#define QP_CALLS(X)                                                                                \
  X(propertyHasCapability) X(backendCreate) X(backendSetConfig) X(backendGetApiVersion)            \
  X(backendGetBuildId) X(backendRegisterOpPackage) X(backendGetSupportedOperations)                \
  X(backendValidateOpConfig) X(backendFree) X(contextCreate) X(contextSetConfig)                   \
  X(contextGetBinarySize) X(contextGetBinary) X(contextCreateFromBinary) X(contextValidateBinary)  \
  X(contextFree) X(graphCreate) X(graphSetConfig) X(graphAddNode) X(graphFinalize)                 \
  X(graphRetrieve) X(graphExecute) X(graphExecuteAsync) X(tensorCreateContextTensor)               \
  X(tensorCreateGraphTensor) X(logCreate) X(logSetLogLevel) X(logFree) X(profileCreate)            \
  X(profileSetConfig) X(profileGetEvents) X(profileGetSubEvents) X(profileGetEventData)            \
  X(profileGetExtendedEventData) X(profileFree) X(memRegister) X(memDeRegister)                    \
  X(deviceGetPlatformInfo) X(deviceFreePlatformInfo) X(deviceGetInfrastructure) X(deviceCreate)    \
  X(deviceSetConfig) X(deviceGetInfo) X(deviceFree) X(signalCreate) X(signalSetConfig)             \
  X(signalTrigger) X(signalFree) X(errorGetMessage) X(errorGetVerboseMessage)                      \
  X(errorFreeVerboseMessage)
/* clang-format on */

#define QP_DECLARE(slot) __typeof__(*((QNN_INTERFACE_VER_TYPE *)0)->slot) qp_##slot;
QP_CALLS(QP_DECLARE)

/* Clients refuse a provider older than their own headers, so it gives the newest versions that it
 * has been tested with. The slots that those add are NULL. */
#define QP_API_VERSION {{QNN_API_VERSION_MAJOR, 40, 0}, {5, 51, 0}}
#define QP_SYSTEM_API_VERSION {QNN_SYSTEM_API_VERSION_MAJOR, 15, 0}
#define QP_LATER_SLOTS 64
#define QP_BUILD_ID "v2.51.0.0_qnnkit"
#define QP_EXPORT __attribute__((visibility("default")))

#endif
