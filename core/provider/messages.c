/* Error messages and logs.
 *
 * A failed call returns its bare code, because many clients compare the whole handle. The verbose
 * message of a code is therefore that of its latest occurrence, on the asking thread if any. */
#include "provider.h"

#define NAMED(code) {code, #code}
static const struct {
  qp_code code;
  const char *name;
} names[] = {
    NAMED(QNN_SUCCESS),
#include "code_names.inc"
};

static const char *const kind_names[QP_KINDS] = {
    [QP_GRAPH] = "graph",   [QP_MEMORY] = "memory",   [QP_CONTEXT] = "context",
    [QP_SIGNAL] = "signal", [QP_PROFILE] = "profile", [QP_BACKEND] = "backend",
    [QP_DEVICE] = "device", [QP_LOG] = "logger",      [QP_SYSTEM] = "system context",
};

typedef struct {
  qp_code code;
  uintptr_t thread;
  char *message;
} failure;

static failure recent[64]; /* a ring */
static uint32_t failure_count;

/* The verbose messages that clients have yet to free. */
typedef struct loan {
  struct loan *next;
  char *message;
} loan;

static loan *loans;

typedef struct {
  qp_object object;
  QnnLog_Callback_t callback;
  QnnLog_Level_t level;
} logger_object;

static void call_with_list(QnnLog_Callback_t callback, QnnLog_Level_t level, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  callback(format, level, qp_platform_now_us(), arguments);
  va_end(arguments);
}

void qp_log(Qnn_LogHandle_t handle, QnnLog_Level_t level, const char *message) {
  logger_object *logger = qp_hold(handle, QP_LOG);
  if (!logger) return;
  if (level <= __atomic_load_n(&logger->level, __ATOMIC_RELAXED)) {
    if (logger->callback) call_with_list(logger->callback, level, "%s", message);
    else qp_platform_log(level, message);
  }
  qp_drop(logger);
}

/* These are answers that clients ask for in the ordinary course of things. */
static bool is_routine(qp_code code) {
  return code == QNN_OP_PACKAGE_ERROR_VALIDATION_FAILURE || code == QNN_GRAPH_ERROR_EARLY_TERMINATION;
}

qp_code qp_fail(const void *about, qp_code code, const char *format, ...) {
  char message[QP_MESSAGE_SIZE];
  va_list arguments;
  va_start(arguments, format);
  qp_format(message, sizeof message, format, arguments);
  va_end(arguments);

  failure latest = {code, qp_platform_thread(), qp_copy(message)};
  qp_platform_lock();
  failure *oldest = &recent[failure_count++ % QP_COUNT(recent)];
  qp_platform_free(oldest->message);
  *oldest = latest;
  qp_platform_unlock();

  if (about)
    qp_log(((const qp_object *)about)->logger, is_routine(code) ? QNN_LOG_LEVEL_INFO : QNN_LOG_LEVEL_ERROR, message);
  return code;
}

qp_code qp_bad_handle(qp_code code, qp_kind kind) {
  return qp_fail(NULL, code, "The %s handle is null, freed, or not one of this library's.", kind_names[kind]);
}

qp_code qp_null_argument(const void *about, qp_code code, const char *name) {
  return qp_fail(about, code, "The argument for %s is NULL or empty.", name);
}

qp_code qp_out_of_memory(const void *about) { return qp_fail(about, QNN_COMMON_ERROR_MEM_ALLOC, "Memory ran out."); }

Qnn_ErrorHandle_t qp_errorGetMessage(Qnn_ErrorHandle_t error, const char **message) {
  if (!message) return QNN_ERROR_INVALID_ARGUMENT;
  *message = NULL;
  for (size_t i = 0; i < QP_COUNT(names); i++)
    if (names[i].code == QNN_GET_ERROR_CODE(error)) *message = names[i].name;
  return *message ? QNN_SUCCESS : QNN_ERROR_INVALID_ERROR_HANDLE;
}

static const char *latest_message(qp_code code) {
  const char *of_any_thread = NULL;
  for (uint32_t age = 1; age <= QP_COUNT(recent); age++) {
    const failure *entry = &recent[(failure_count - age) % QP_COUNT(recent)];
    if (entry->code != code || !entry->message) continue;
    if (entry->thread == qp_platform_thread()) return entry->message;
    if (!of_any_thread) of_any_thread = entry->message;
  }
  return of_any_thread;
}

Qnn_ErrorHandle_t qp_errorGetVerboseMessage(Qnn_ErrorHandle_t error, const char **message) {
  Qnn_ErrorHandle_t code = qp_errorGetMessage(error, message);
  if (code) return code;
  loan *entry = qp_platform_allocate(sizeof *entry);
  qp_platform_lock();
  const char *latest = latest_message(QNN_GET_ERROR_CODE(error));
  char *copy = entry ? qp_copy(latest ? latest : *message) : NULL;
  if (copy) {
    *entry = (loan){loans, copy};
    loans = entry;
  }
  qp_platform_unlock();
  if (!copy) qp_platform_free(entry);
  *message = copy;
  return copy ? QNN_SUCCESS : QNN_COMMON_ERROR_MEM_ALLOC;
}

Qnn_ErrorHandle_t qp_errorFreeVerboseMessage(const char *message) {
  qp_platform_lock();
  loan **link = &loans;
  while (*link && (*link)->message != message) link = &(*link)->next;
  loan *entry = *link;
  if (entry) *link = entry->next;
  qp_platform_unlock();
  if (!entry) return QNN_ERROR_INVALID_ARGUMENT;
  qp_platform_free(entry->message);
  qp_platform_free(entry);
  return QNN_SUCCESS;
}

static qp_code check_level(QnnLog_Level_t level) {
  if (level >= QNN_LOG_LEVEL_ERROR && level <= QNN_LOG_LEVEL_DEBUG) return QNN_SUCCESS;
  return qp_fail(NULL, QNN_LOG_ERROR_INVALID_ARGUMENT, "%u is no log level: use 1 (errors) to 5 (debug).", level);
}

bool qp_logger_is_valid(Qnn_LogHandle_t handle) {
  void *logger = qp_hold(handle, QP_LOG);
  qp_drop(logger);
  return logger || !handle;
}

Qnn_ErrorHandle_t qp_logCreate(QnnLog_Callback_t callback, QnnLog_Level_t level, Qnn_LogHandle_t *handle) {
  if (!handle) return qp_null_argument(NULL, QNN_LOG_ERROR_INVALID_ARGUMENT, "the new logger");
  qp_code code = check_level(level);
  if (code) return code;
  logger_object *logger = qp_new(QP_LOG, sizeof *logger, NULL, NULL);
  if (!logger) return qp_out_of_memory(NULL);
  logger->callback = callback;
  logger->level = level;
  return qp_publish(&logger->object, handle);
}

Qnn_ErrorHandle_t qp_logSetLogLevel(Qnn_LogHandle_t handle, QnnLog_Level_t level) {
  logger_object *logger = qp_hold(handle, QP_LOG);
  if (!logger) return qp_bad_handle(QNN_LOG_ERROR_INVALID_HANDLE, QP_LOG);
  qp_code code = check_level(level);
  if (!code) __atomic_store_n(&logger->level, level, __ATOMIC_RELAXED);
  qp_drop(logger);
  return code;
}

Qnn_ErrorHandle_t qp_logFree(Qnn_LogHandle_t handle) {
  return qp_destroy(handle, QP_LOG) ? QNN_SUCCESS : qp_bad_handle(QNN_LOG_ERROR_INVALID_HANDLE, QP_LOG);
}
