/* What stands behind the provider, and what it stands on. Internal: it may change in any release.
 *
 *   client -> QNN's table -> provider -> engine     builds and runs graphs
 *                                     -> platform   memory, one lock, a clock
 *
 * The provider (the C files of the folder above) is freestanding C11. It exports
 * QnnInterface_getProviders and QnnSystemInterface_getProviders, and owns handles, the order of
 * calls, configurations, argument checks, logs, messages, signals, profiles and registered memory.
 * A library is the provider linked with one qp_start_engine and one set of qp_platform_ functions.
 * host/ has those of the libraries that qnnkit.library_path publishes.
 *
 * The provider has checked whatever an engine is given: pointers are not NULL, objects are alive
 * and in the right state, and buffers are large enough. Any thread may call an engine, several at
 * once and on one graph too, but never with the platform's lock held, and never on an object that
 * is being released. */
#ifndef QP_ENGINE_H
#define QP_ENGINE_H

#include <stdbool.h>

#include "qnn_system.h"

#define QP_MAX_RANK 16
#define QP_LARGEST_PAGE 65536 /* A mapping that starts at a multiple of it suits every system. */
#define QP_MESSAGE_SIZE 2048

/* QNN_SUCCESS, or the code that the client will get. */
typedef uint32_t qp_code;

/* One call from a client. */
typedef struct qp_call {
  /* An engine that fails writes what failed, the cause and the remedy here. It starts empty. */
  char message[QP_MESSAGE_SIZE];

  /* 0, or the level of the profile that watches this call. The provider times the call as a whole;
   * the engine may add what happened inside it, from one thread at a time. The event is copied. Its
   * timestamp counts microseconds from the start of the call. */
  QnnProfile_Level_t profile_level;
  void (*add_event)(struct qp_call *call, const QnnProfile_EventData_t *event, uint64_t timestamp);
  struct qp_recording *recording; /* the provider's own */
} qp_call;

/* One input or output of a run, be it the client's buffer or registered memory. It holds dense
 * elements of the declared type, aligned to their size. */
typedef struct {
  void *data;
  /* Bytes. Enough for `dimensions`, except in an output with a dynamic axis: where that one's result
   * does not fit, the engine fails with QNN_GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE. */
  uint64_t capacity;
  /* An input's actual sizes, within the declared ones. An output's declared sizes, which the engine
   * overwrites with the actual ones. */
  uint32_t dimensions[QP_MAX_RANK];
  bool produced; /* starts false; the engine sets it on each output that it wrote */
} qp_buffer;

typedef struct qp_run {
  qp_call call;
  qp_buffer *inputs, *outputs; /* all of them, in the order of describe_graph */

  /* Between steps, an engine stops with QNN_GRAPH_ERROR_ABORTED once `aborted` is set (by another
   * thread, and only if `abortable`), and with QNN_GRAPH_ERROR_TIMED_OUT once `timeout_us` have passed
   * since the call began (0: no limit). */
  bool abortable;
  volatile bool aborted;
  uint64_t timeout_us;
  uint64_t number; /* no other run has it; see `interrupt` */

  /* Only for `submit`. When the run has ended, call `finish`, which frees the run. Then call `notify`,
   * if it is not NULL, with what `finish` returned. The client may make any call from `notify`, and
   * wait there for other runs: so no run may need the thread that calls it. */
  Qnn_ErrorHandle_t (*finish)(struct qp_run *run, qp_code code);
  Qnn_NotifyFn_t notify;
  void *notify_parameter;
} qp_run;

typedef struct {
  uint32_t queue_depth; /* for asynchronous runs; 0 leaves it to the engine */
  bool persistent;      /* the binary outlives the context; else copy what is needed of it */
  bool describe_only;   /* no graph will run, and the binary goes when load_context returns */
} qp_context_options;

/* Backends, contexts and graphs are whatever non-NULL pointers the engine hands out. Any function
 * may be NULL, and the calls and capabilities that need it then answer "not supported". An engine
 * that only executes needs the first group. */
typedef struct {
  qp_code (*open_backend)(qp_call *call, void **backend);
  /* The codes are those of contextCreateFromBinary: 5004 a newer format, 5005 damaged or foreign. */
  qp_code (*load_context)(qp_call *call, void *backend, const qp_context_options *options, const void *binary,
                          uint64_t size, void **context, uint32_t *graph_count);
  qp_code (*loaded_graph)(qp_call *call, void *context, uint32_t index, void **graph);
  /* Asked once of each loaded or finalized graph. Give version 2 tensors with their name, type,
   * dataType, quantizeParams, rank, dimensions and isDynamicDimensions. The provider fills in the
   * memory kind, and any id that is 0. All of it must last until the context is released. */
  qp_code (*describe_graph)(qp_call *call, void *graph, QnnSystemContext_GraphInfoV1_t *description);
  /* Returns when the run has ended. A run that ends early sets `produced` where it is true, and
   * returns QNN_GRAPH_ERROR_EARLY_TERMINATION. */
  qp_code (*execute)(qp_run *run, void *graph);
  /* Asked only about what the provider cannot know: dynamic dimensions, sparsity, early
   * termination, quantization encodings, and QNN_PROPERTY_GROUP_SIGNAL (whether runs can stop). */
  bool (*has_capability)(QnnProperty_Key_t key);
  void (*release_context)(void *context); /* and its graphs */
  void (*release_backend)(void *backend); /* after its contexts */

  /* ---- Scheduling ---- */

  /* Called for each new or loaded graph, and again at each change. */
  qp_code (*set_priority)(qp_call *call, void *graph, Qnn_Priority_t priority);
  /* Queues the run, waiting for a place. On failure, calls neither `finish` nor `notify`. */
  qp_code (*submit)(qp_run *run, void *graph);
  /* For an engine that does not poll `aborted`: it was just set on the run of that number, which
   * may have ended since, or not have reached the engine yet. */
  void (*interrupt)(uint64_t number);

  /* ---- Op packages ---- */

  qp_code (*register_package)(qp_call *call, void *backend, const char *path, const char *symbol);
  /* The list lasts until the backend is released. */
  qp_code (*list_operations)(qp_call *call, void *backend, uint32_t *count,
                             const QnnBackend_OperationName_t **operations);

  /* ---- Building. The engine copies what it keeps. ---- */

  /* The tensors are complete, but of either version, and their ids and names mean nothing. */
  qp_code (*validate_node)(qp_call *call, void *backend, const Qnn_OpConfigV1_t *node);
  qp_code (*create_context)(qp_call *call, void *backend, const qp_context_options *options, void **context);
  qp_code (*create_graph)(qp_call *call, void *context, const char *name, void **graph);
  /* `graph` is NULL for a tensor of the context. Its id is derived from its name, so that it holds
   * after saving and loading; the engine picks another where that id is taken. */
  qp_code (*add_tensor)(qp_call *call, void *context, void *graph, Qnn_Tensor_t *tensor);
  /* Of its tensors, only the ids are known to be meaningful. */
  qp_code (*add_node)(qp_call *call, void *graph, const Qnn_OpConfigV1_t *node);
  qp_code (*finalize_graph)(qp_call *call, void *graph, bool relaxed_precision);
  /* Always sets `size`, and writes the binary if `capacity` holds it. `buffer` may be NULL. */
  qp_code (*save_context)(qp_call *call, void *context, void *buffer, uint64_t capacity, uint64_t *size);
} qp_engine;

/* Returns the same engine every time, or NULL with call->message. Any thread may call it. */
const qp_engine *qp_start_engine(qp_call *call);

/* ---- The platform ---- */

void *qp_platform_allocate(size_t bytes); /* zeroed, or NULL */
void qp_platform_free(void *block);       /* takes NULL too */

/* One lock and one condition for the whole provider, ready without being set up. */
void qp_platform_lock(void);
void qp_platform_unlock(void);
void qp_platform_wait(void); /* gives up the lock until qp_platform_wake, or less */
void qp_platform_wake(void); /* every waiter */

uint64_t qp_platform_now_us(void);  /* monotonic */
uintptr_t qp_platform_thread(void); /* differs between threads */
void qp_platform_log(QnnLog_Level_t level, const char *message);

typedef struct {
  void *data;           /* the byte at `offset` */
  uint64_t identity[2]; /* the same for every descriptor of one buffer, and for no other's */
  void *base;           /* these two are the platform's own */
  size_t length;
} qp_mapping;

/* Maps bytes of a descriptor, shared and writable; the mapping outlives the descriptor. Returns
 * QNN_MEM_ERROR_INVALID_SHAPE if it ends too soon, and QNN_MEM_ERROR_MAPPING for other failures. */
qp_code qp_platform_map(int32_t fd, uint64_t offset, uint64_t size, qp_mapping *mapping);
void qp_platform_unmap(const qp_mapping *mapping);

#endif
