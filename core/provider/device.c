/* Devices. There is one, the processor that the library runs on, so a device holds nothing. */
#include "provider.h"

static QnnDevice_CoreInfo_t core = {.version = QNN_DEVICE_CORE_INFO_VERSION_1};
static QnnHtpDevice_DeviceInfoExtension_t no_chip = {.devType = QNN_HTP_DEVICE_TYPE_ON_CHIP};
static QnnDevice_HardwareDeviceInfo_t hardware = {
    .version = QNN_DEVICE_HARDWARE_DEVICE_INFO_VERSION_1,
    .v1 = {.numCores = 1, .cores = &core, .deviceInfoExtension = &no_chip},
};
static const QnnDevice_PlatformInfo_t platform = {.version = QNN_DEVICE_PLATFORM_INFO_VERSION_1, .v1 = {1, &hardware}};

/* HTP clients vote for clock speeds, and give up if they cannot. The votes change nothing here. */
static Qnn_ErrorHandle_t create_voter(uint32_t device, uint32_t core_id, uint32_t *id) {
  (void)device, (void)core_id;
  if (!id) return qp_null_argument(NULL, QNN_DEVICE_ERROR_INVALID_ARGUMENT, "the new id");
  *id = 1;
  return QNN_SUCCESS;
}

static Qnn_ErrorHandle_t destroy_voter(uint32_t id) {
  (void)id;
  return QNN_SUCCESS;
}

static Qnn_ErrorHandle_t vote_for_power(uint32_t id, const QnnHtpPerfInfrastructure_PowerConfig_t **config) {
  (void)id, (void)config;
  return QNN_SUCCESS;
}

static Qnn_ErrorHandle_t vote_for_memory(uint32_t device, uint32_t core_id,
                                         const QnnHtpPerfInfrastructure_MemoryConfig_t **config) {
  (void)device, (void)core_id, (void)config;
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_deviceGetInfrastructure(const QnnDevice_Infrastructure_t *infrastructure) {
  static QnnHtpDevice_Infrastructure_t votes = {
      .infraType = QNN_HTP_DEVICE_INFRASTRUCTURE_TYPE_PERF,
      .perfInfra = {create_voter, destroy_voter, vote_for_power, vote_for_memory},
  };
  if (!infrastructure) return qp_null_argument(NULL, QNN_DEVICE_ERROR_INVALID_ARGUMENT, "the infrastructure");
  *(QnnDevice_Infrastructure_t *)infrastructure = &votes; /* QNN declares this result const */
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_deviceGetPlatformInfo(Qnn_LogHandle_t logger, const QnnDevice_PlatformInfo_t **info) {
  if (!qp_logger_is_valid(logger)) return qp_bad_handle(QNN_DEVICE_ERROR_INVALID_HANDLE, QP_LOG);
  if (!info) return qp_null_argument(NULL, QNN_DEVICE_ERROR_INVALID_ARGUMENT, "the platform's description");
  *info = &platform;
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_deviceFreePlatformInfo(Qnn_LogHandle_t logger, const QnnDevice_PlatformInfo_t *info) {
  if (!qp_logger_is_valid(logger)) return qp_bad_handle(QNN_DEVICE_ERROR_INVALID_HANDLE, QP_LOG);
  if (info == &platform) return QNN_SUCCESS;
  return qp_fail(NULL, QNN_DEVICE_ERROR_INVALID_ARGUMENT, "That description is not from deviceGetPlatformInfo.");
}

Qnn_ErrorHandle_t qp_deviceGetInfo(Qnn_DeviceHandle_t handle, const QnnDevice_PlatformInfo_t **info) {
  qp_object *device = qp_hold(handle, QP_DEVICE);
  qp_drop(device);
  return device ? qp_deviceGetPlatformInfo(NULL, info) : qp_bad_handle(QNN_DEVICE_ERROR_INVALID_HANDLE, QP_DEVICE);
}

/* A choice of chip or core is accepted: results do not depend on it. */
static qp_code check_config(const void *about, const QnnDevice_Config_t **config) {
  for (; config && *config; config++)
    if ((*config)->option > QNN_DEVICE_CONFIG_OPTION_PLATFORM_INFO || !(*config)->customConfig)
      return qp_fail(about, QNN_DEVICE_ERROR_INVALID_CONFIG, "Device option %u is unknown, or its value is NULL.",
                     (*config)->option);
  return QNN_SUCCESS;
}

Qnn_ErrorHandle_t qp_deviceCreate(Qnn_LogHandle_t logger, const QnnDevice_Config_t **config,
                                  Qnn_DeviceHandle_t *handle) {
  const qp_object about = {.logger = logger};
  if (!qp_logger_is_valid(logger)) return qp_bad_handle(QNN_DEVICE_ERROR_INVALID_HANDLE, QP_LOG);
  if (!handle) return qp_null_argument(&about, QNN_DEVICE_ERROR_INVALID_ARGUMENT, "the new device");
  qp_code code = check_config(&about, config);
  if (code) return code;
  qp_object *device = qp_new(QP_DEVICE, sizeof *device, NULL, NULL);
  if (!device) return qp_out_of_memory(&about);
  device->logger = logger;
  return qp_publish(device, handle);
}

Qnn_ErrorHandle_t qp_deviceSetConfig(Qnn_DeviceHandle_t handle, const QnnDevice_Config_t **config) {
  qp_object *device = qp_hold(handle, QP_DEVICE);
  if (!device) return qp_bad_handle(QNN_DEVICE_ERROR_INVALID_HANDLE, QP_DEVICE);
  qp_platform_lock();
  bool in_use = device->users > 1;
  qp_platform_unlock();
  qp_code code = in_use ? qp_fail(device, QNN_DEVICE_ERROR_ASSOCIATED_TO_CONTEXT, "Free the device's contexts first.")
                        : check_config(device, config);
  qp_drop(device);
  return code;
}

Qnn_ErrorHandle_t qp_deviceFree(Qnn_DeviceHandle_t handle) {
  return qp_destroy_idle(handle, QP_DEVICE, QNN_DEVICE_ERROR_INVALID_HANDLE, QNN_DEVICE_ERROR_ASSOCIATED_TO_CONTEXT);
}
