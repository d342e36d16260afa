/* Signals, which abort a run or time it out. */
#include "provider.h"

struct qp_signal {
  qp_object object;
  QnnSignal_ConfigOption_t kind; /* UNDEFINED does nothing */
  uint64_t timeout_us;
  qp_run *run;
};

static uint64_t last_run_number;

qp_code qp_attach_signal(const void *about, Qnn_SignalHandle_t handle, qp_run *run, qp_signal **attached) {
  if (!handle) return QNN_SUCCESS;
  qp_signal *signal = qp_hold(handle, QP_SIGNAL);
  if (!signal) return qp_bad_handle(QNN_GRAPH_ERROR_INVALID_ARGUMENT, QP_SIGNAL);
  qp_platform_lock();
  bool idle = !signal->run;
  if (idle) {
    signal->run = run;
    run->number = ++last_run_number;
    run->abortable = signal->kind == QNN_SIGNAL_CONFIG_OPTION_ABORT;
    run->timeout_us = signal->timeout_us;
    *attached = signal;
  }
  qp_platform_unlock();
  if (idle) return QNN_SUCCESS;
  qp_drop(signal);
  return qp_fail(about, QNN_GRAPH_ERROR_SIGNAL_IN_USE,
                 "The signal serves another run. Give each run in flight its own.");
}

void qp_detach_signal(qp_signal *signal) {
  if (!signal) return;
  /* In one step, so that whoever triggered the signal can free it as soon as that call returns. */
  qp_platform_lock();
  signal->run = NULL;
  signal->object.users--;
  qp_platform_wake();
  qp_platform_unlock();
}

static qp_code configure(qp_signal *signal, const QnnSignal_Config_t **config) {
  QnnSignal_ConfigOption_t kind = QNN_SIGNAL_CONFIG_UNDEFINED;
  uint64_t timeout_us = 0;
  for (; config && *config; config++) {
    QnnSignal_ConfigOption_t option = (*config)->option;
    if (option == QNN_SIGNAL_CONFIG_OPTION_TIMEOUT) timeout_us = (*config)->timeoutDurationUs;
    bool known = option == QNN_SIGNAL_CONFIG_OPTION_ABORT || (option == QNN_SIGNAL_CONFIG_OPTION_TIMEOUT && timeout_us);
    if (!known || (kind != QNN_SIGNAL_CONFIG_UNDEFINED && kind != option))
      return qp_fail(signal, QNN_SIGNAL_ERROR_INVALID_ARGUMENT,
                     "A signal takes either ABORT, or TIMEOUT with a duration above 0.");
    kind = option;
  }
  qp_platform_lock();
  bool idle = !signal->run;
  if (idle) signal->kind = kind, signal->timeout_us = timeout_us;
  qp_platform_unlock();
  return idle ? QNN_SUCCESS
              : qp_fail(signal, QNN_SIGNAL_ERROR_SIGNAL_IN_USE, "The signal serves a run: let that end first.");
}

static qp_code create(qp_backend *backend, const QnnSignal_Config_t **config, Qnn_SignalHandle_t *handle) {
  if (!handle) return qp_null_argument(backend, QNN_SIGNAL_ERROR_INVALID_ARGUMENT, "the new signal");
  if (qp_propertyHasCapability(QNN_PROPERTY_GROUP_SIGNAL))
    return qp_fail(backend, QNN_SIGNAL_ERROR_UNSUPPORTED,
                   "This backend's runs cannot be stopped, so it has no signals.");
  qp_signal *signal = qp_new(QP_SIGNAL, sizeof *signal, &backend->object, NULL);
  if (!signal) return qp_out_of_memory(backend);
  qp_code code = configure(signal, config);
  if (!code) return qp_publish(&signal->object, handle);
  qp_discard(&signal->object);
  return code;
}

Qnn_ErrorHandle_t qp_signalCreate(Qnn_BackendHandle_t backend_handle, const QnnSignal_Config_t **config,
                                  Qnn_SignalHandle_t *handle) {
  qp_backend *backend = qp_hold(backend_handle, QP_BACKEND);
  if (!backend) return qp_bad_handle(QNN_SIGNAL_ERROR_INVALID_HANDLE, QP_BACKEND);
  qp_code code = create(backend, config, handle);
  qp_drop(backend);
  return code;
}

Qnn_ErrorHandle_t qp_signalSetConfig(Qnn_SignalHandle_t handle, const QnnSignal_Config_t **config) {
  qp_signal *signal = qp_hold(handle, QP_SIGNAL);
  if (!signal) return qp_bad_handle(QNN_SIGNAL_ERROR_INVALID_HANDLE, QP_SIGNAL);
  qp_code code = configure(signal, config);
  qp_drop(signal);
  return code;
}

static qp_code trigger(qp_signal *signal) {
  qp_platform_lock();
  bool aborts = signal->kind == QNN_SIGNAL_CONFIG_OPTION_ABORT;
  uint64_t number = aborts && signal->run ? signal->run->number : 0;
  if (number) signal->run->aborted = true;
  qp_platform_unlock();
  if (!aborts)
    return qp_fail(signal, QNN_SIGNAL_ERROR_INCOMPATIBLE_SIGNAL_TYPE, "Only an ABORT signal can be triggered.");
  if (!number)
    return qp_fail(NULL, QNN_SIGNAL_ERROR_SIGNAL_IDLE, "No run has this signal: it has ended, or not begun.");

  if (qp_the_engine->interrupt) qp_the_engine->interrupt(number);
  qp_platform_lock();
  while (signal->run && signal->run->number == number) qp_platform_wait();
  qp_platform_unlock();
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_signalTrigger(Qnn_SignalHandle_t handle) {
  qp_signal *signal = qp_hold(handle, QP_SIGNAL);
  if (!signal) return qp_bad_handle(QNN_SIGNAL_ERROR_INVALID_HANDLE, QP_SIGNAL);
  qp_code code = trigger(signal);
  qp_drop(signal);
  return code;
}

Qnn_ErrorHandle_t qp_signalFree(Qnn_SignalHandle_t handle) {
  return qp_destroy_idle(handle, QP_SIGNAL, QNN_SIGNAL_ERROR_INVALID_HANDLE, QNN_SIGNAL_ERROR_SIGNAL_IN_USE);
}
