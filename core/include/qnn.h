/* QNN's C interface, as qnnkit declares it. Include this header; it brings the rest.
 *
 * The names and layouts are QNN's, so a program built with it runs against Qualcomm's libraries and
 * qnnkit's alike. The text is qnnkit's own. A library exports one function, which leads to a table:
 *
 *   const QnnInterface_t **providers;
 *   uint32_t count;
 *   QnnInterface_getProviders(&providers, &count);
 *   const QNN_INTERFACE_VER_TYPE *qnn = &providers[0]->QNN_INTERFACE_VER_NAME;
 *
 * qnnkit.abi reads these same files through cffi. That asks three things of them: conditionals
 * only for include guards and C++, each _INIT macro straight after its type, and every member of
 * an initializer written out (or all of them left to zero). */
#ifndef QNN_H
#define QNN_H

#include "qnn_codes.h"
#include "qnn_options.h"
#include "qnn_properties.h"
#include "qnn_tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The version these declarations describe. Later minor versions only append to the table. */
#define QNN_API_VERSION_MAJOR 2
#define QNN_API_VERSION_MINOR 32
#define QNN_API_VERSION_PATCH 0

#define QNN_BACKEND_ID_NULL 0
#define QNN_BACKEND_ID_CPU 3
#define QNN_BACKEND_ID_GPU 4
#define QNN_BACKEND_ID_HTP 6

typedef struct {
  uint32_t major;
  uint32_t minor;
  uint32_t patch;
} Qnn_Version_t;
#define QNN_VERSION_INIT {0, 0, 0}

typedef struct {
  Qnn_Version_t coreApiVersion;
  Qnn_Version_t backendApiVersion;
} Qnn_ApiVersion_t;
#define QNN_API_VERSION_INIT \
  {{QNN_API_VERSION_MAJOR, QNN_API_VERSION_MINOR, QNN_API_VERSION_PATCH}, QNN_VERSION_INIT}

/* Arguments of calls that qnnkit neither makes nor serves, left opaque. */
typedef struct QnnBackend_Property_t QnnBackend_Property_t;
typedef struct QnnContext_Buffer_t QnnContext_Buffer_t;
typedef struct QnnContext_Params_t QnnContext_Params_t;
typedef struct QnnContext_Property_t QnnContext_Property_t;
typedef struct QnnGlobalConfig_t QnnGlobalConfig_t;
typedef struct QnnGraph_ExecuteEnvironment_t QnnGraph_ExecuteEnvironment_t;
typedef struct QnnGraph_Property_t QnnGraph_Property_t;
typedef struct Qnn_ContextBinaryCallback_t Qnn_ContextBinaryCallback_t;
typedef uint32_t QnnContext_SectionType_t;

/* The calls. Any of them may be NULL. */
typedef struct {
  /* QNN_SUCCESS means yes and QNN_PROPERTY_NOT_SUPPORTED no. It needs no backend handle. */
  Qnn_ErrorHandle_t (*propertyHasCapability)(QnnProperty_Key_t key);

  /* Backends. A NULL logger turns logging off. */
  Qnn_ErrorHandle_t (*backendCreate)(
      Qnn_LogHandle_t logger, const QnnBackend_Config_t **config, Qnn_BackendHandle_t *backend);
  Qnn_ErrorHandle_t (*backendSetConfig)(
      Qnn_BackendHandle_t backend, const QnnBackend_Config_t **config);
  Qnn_ErrorHandle_t (*backendGetApiVersion)(Qnn_ApiVersion_t *version);
  Qnn_ErrorHandle_t (*backendGetBuildId)(const char **id);
  Qnn_ErrorHandle_t (*backendRegisterOpPackage)(
      Qnn_BackendHandle_t backend, const char *path, const char *symbol, const char *target);
  Qnn_ErrorHandle_t (*backendGetSupportedOperations)(
      Qnn_BackendHandle_t backend, uint32_t *numOperations,
      const QnnBackend_OperationName_t **operations);
  Qnn_ErrorHandle_t (*backendValidateOpConfig)(Qnn_BackendHandle_t backend, Qnn_OpConfig_t op);
  Qnn_ErrorHandle_t (*backendFree)(Qnn_BackendHandle_t backend);

  /* Contexts hold graphs. A NULL device is the default one. */
  Qnn_ErrorHandle_t (*contextCreate)(
      Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config,
      Qnn_ContextHandle_t *context);
  Qnn_ErrorHandle_t (*contextSetConfig)(
      Qnn_ContextHandle_t context, const QnnContext_Config_t **config);
  Qnn_ErrorHandle_t (*contextGetBinarySize)(
      Qnn_ContextHandle_t context, Qnn_ContextBinarySize_t *size);
  Qnn_ErrorHandle_t (*contextGetBinary)(
      Qnn_ContextHandle_t context, void *binary, Qnn_ContextBinarySize_t size,
      Qnn_ContextBinarySize_t *written);
  Qnn_ErrorHandle_t (*contextCreateFromBinary)(
      Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config,
      const void *binary, Qnn_ContextBinarySize_t size, Qnn_ContextHandle_t *context,
      Qnn_ProfileHandle_t profile);
  Qnn_ErrorHandle_t (*contextFree)(Qnn_ContextHandle_t context, Qnn_ProfileHandle_t profile);

  /* Graphs. Add a node after the nodes that make its inputs. Profiles and signals may be NULL. */
  Qnn_ErrorHandle_t (*graphCreate)(
      Qnn_ContextHandle_t context, const char *name, const QnnGraph_Config_t **config,
      Qnn_GraphHandle_t *graph);
  Qnn_ErrorHandle_t (*graphCreateSubgraph)(
      Qnn_GraphHandle_t graph, const char *name, Qnn_GraphHandle_t *subgraph);
  Qnn_ErrorHandle_t (*graphSetConfig)(Qnn_GraphHandle_t graph, const QnnGraph_Config_t **config);
  Qnn_ErrorHandle_t (*graphAddNode)(Qnn_GraphHandle_t graph, Qnn_OpConfig_t op);
  Qnn_ErrorHandle_t (*graphFinalize)(
      Qnn_GraphHandle_t graph, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*graphRetrieve)(
      Qnn_ContextHandle_t context, const char *name, Qnn_GraphHandle_t *graph);
  Qnn_ErrorHandle_t (*graphExecute)(
      Qnn_GraphHandle_t graph, const Qnn_Tensor_t *inputs, uint32_t numInputs,
      Qnn_Tensor_t *outputs, uint32_t numOutputs, Qnn_ProfileHandle_t profile,
      Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*graphExecuteAsync)(
      Qnn_GraphHandle_t graph, const Qnn_Tensor_t *inputs, uint32_t numInputs,
      Qnn_Tensor_t *outputs, uint32_t numOutputs, Qnn_ProfileHandle_t profile,
      Qnn_SignalHandle_t signal, Qnn_NotifyFn_t notify, void *parameter);

  /* Tensors. Both calls write the id into the struct. */
  Qnn_ErrorHandle_t (*tensorCreateContextTensor)(Qnn_ContextHandle_t context, Qnn_Tensor_t *tensor);
  Qnn_ErrorHandle_t (*tensorCreateGraphTensor)(Qnn_GraphHandle_t graph, Qnn_Tensor_t *tensor);

  /* Logs. With a NULL callback, messages go to the platform's log. */
  Qnn_ErrorHandle_t (*logCreate)(
      QnnLog_Callback_t callback, QnnLog_Level_t level, Qnn_LogHandle_t *logger);
  Qnn_ErrorHandle_t (*logSetLogLevel)(Qnn_LogHandle_t logger, QnnLog_Level_t level);
  Qnn_ErrorHandle_t (*logFree)(Qnn_LogHandle_t logger);

  /* Profiles */
  Qnn_ErrorHandle_t (*profileCreate)(
      Qnn_BackendHandle_t backend, QnnProfile_Level_t level, Qnn_ProfileHandle_t *profile);
  Qnn_ErrorHandle_t (*profileSetConfig)(
      Qnn_ProfileHandle_t profile, const QnnProfile_Config_t **config);
  Qnn_ErrorHandle_t (*profileGetEvents)(
      Qnn_ProfileHandle_t profile, const QnnProfile_EventId_t **events, uint32_t *numEvents);
  Qnn_ErrorHandle_t (*profileGetSubEvents)(
      QnnProfile_EventId_t event, const QnnProfile_EventId_t **events, uint32_t *numEvents);
  Qnn_ErrorHandle_t (*profileGetEventData)(
      QnnProfile_EventId_t event, QnnProfile_EventData_t *data);
  Qnn_ErrorHandle_t (*profileGetExtendedEventData)(
      QnnProfile_EventId_t event, QnnProfile_ExtendedEventData_t *data);
  Qnn_ErrorHandle_t (*profileFree)(Qnn_ProfileHandle_t profile);

  /* Registered memory */
  Qnn_ErrorHandle_t (*memRegister)(
      Qnn_ContextHandle_t context, const Qnn_MemDescriptor_t *descriptors, uint32_t numDescriptors,
      Qnn_MemHandle_t *handles);
  Qnn_ErrorHandle_t (*memDeRegister)(const Qnn_MemHandle_t *handles, uint32_t numHandles);

  /* Devices */
  Qnn_ErrorHandle_t (*deviceGetPlatformInfo)(
      Qnn_LogHandle_t logger, const QnnDevice_PlatformInfo_t **info);
  Qnn_ErrorHandle_t (*deviceFreePlatformInfo)(
      Qnn_LogHandle_t logger, const QnnDevice_PlatformInfo_t *info);
  Qnn_ErrorHandle_t (*deviceGetInfrastructure)(const QnnDevice_Infrastructure_t *infrastructure);
  Qnn_ErrorHandle_t (*deviceCreate)(
      Qnn_LogHandle_t logger, const QnnDevice_Config_t **config, Qnn_DeviceHandle_t *device);
  Qnn_ErrorHandle_t (*deviceSetConfig)(
      Qnn_DeviceHandle_t device, const QnnDevice_Config_t **config);
  Qnn_ErrorHandle_t (*deviceGetInfo)(
      Qnn_DeviceHandle_t device, const QnnDevice_PlatformInfo_t **info);
  Qnn_ErrorHandle_t (*deviceFree)(Qnn_DeviceHandle_t device);

  /* Signals */
  Qnn_ErrorHandle_t (*signalCreate)(
      Qnn_BackendHandle_t backend, const QnnSignal_Config_t **config, Qnn_SignalHandle_t *signal);
  Qnn_ErrorHandle_t (*signalSetConfig)(
      Qnn_SignalHandle_t signal, const QnnSignal_Config_t **config);
  Qnn_ErrorHandle_t (*signalTrigger)(Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*signalFree)(Qnn_SignalHandle_t signal);

  /* Messages. A short one is static; a verbose one is freed by the caller. */
  Qnn_ErrorHandle_t (*errorGetMessage)(Qnn_ErrorHandle_t error, const char **message);
  Qnn_ErrorHandle_t (*errorGetVerboseMessage)(Qnn_ErrorHandle_t error, const char **message);
  Qnn_ErrorHandle_t (*errorFreeVerboseMessage)(const char *message);

  /* Later additions, which older libraries lack. */
  Qnn_ErrorHandle_t (*graphPrepareExecutionEnvironment)(
      Qnn_GraphHandle_t graph, QnnGraph_ExecuteEnvironment_t **envs, uint32_t envSize);
  Qnn_ErrorHandle_t (*graphReleaseExecutionEnvironment)(
      Qnn_GraphHandle_t graph, const QnnGraph_ExecuteEnvironment_t **envs, uint32_t envSize);
  Qnn_ErrorHandle_t (*graphGetProperty)(Qnn_GraphHandle_t graph, QnnGraph_Property_t **properties);
  Qnn_ErrorHandle_t (*contextValidateBinary)(
      Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config,
      const void *binary, Qnn_ContextBinarySize_t size);
  Qnn_ErrorHandle_t (*contextCreateFromBinaryWithSignal)(
      Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config,
      const void *binary, Qnn_ContextBinarySize_t size, Qnn_ContextHandle_t *context,
      Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*contextCreateFromBinaryListAsync)(
      Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device,
      const QnnContext_Params_t **contextParams, const QnnContext_Config_t **listConfig,
      Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*tensorUpdateGraphTensors)(
      Qnn_GraphHandle_t graph, const Qnn_Tensor_t **tensor, uint64_t numTensors);
  Qnn_ErrorHandle_t (*tensorUpdateContextTensors)(
      Qnn_ContextHandle_t context, const Qnn_Tensor_t **tensor, uint64_t numTensors);
  Qnn_ErrorHandle_t (*contextGetBinarySectionSize)(
      Qnn_ContextHandle_t context, Qnn_GraphHandle_t graph, QnnContext_SectionType_t section,
      Qnn_ContextBinarySize_t *size);
  Qnn_ErrorHandle_t (*contextGetBinarySection)(
      Qnn_ContextHandle_t context, Qnn_GraphHandle_t graph, QnnContext_SectionType_t section,
      const QnnContext_Buffer_t *binary, Qnn_ContextBinarySize_t *written,
      Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*contextApplyBinarySection)(
      Qnn_ContextHandle_t context, Qnn_GraphHandle_t graph, QnnContext_SectionType_t section,
      const QnnContext_Buffer_t *binary, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*backendGetProperty)(
      Qnn_BackendHandle_t backend, QnnBackend_Property_t **properties);
  Qnn_ErrorHandle_t (*contextGetProperty)(
      Qnn_ContextHandle_t context, QnnContext_Property_t **properties);
  Qnn_ErrorHandle_t (*contextGetIncrementalBinary)(
      Qnn_ContextHandle_t context, const void **binary, Qnn_ContextBinarySize_t *startOffset,
      Qnn_ContextBinarySize_t *written);
  Qnn_ErrorHandle_t (*contextReleaseIncrementalBinary)(
      Qnn_ContextHandle_t context, const void *binary, Qnn_ContextBinarySize_t startOffset);
  Qnn_ErrorHandle_t (*contextFinalize)(Qnn_ContextHandle_t context, Qnn_ProfileHandle_t profile);
  Qnn_ErrorHandle_t (*globalConfigSet)(const QnnGlobalConfig_t **config);
  Qnn_ErrorHandle_t (*contextCreateFromBinaryWithCallback)(
      Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config,
      const Qnn_ContextBinaryCallback_t *callback, const void *binary, Qnn_ContextBinarySize_t size,
      Qnn_ContextHandle_t *context, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal);
  Qnn_ErrorHandle_t (*contextGetBinarySectionUpdate)(
      const QnnContext_Buffer_t *binary, const QnnContext_Buffer_t *auxiliary,
      const Qnn_Tensor_t **tensors, uint64_t numTensors, uint8_t keepUpdatable,
      Qnn_LogHandle_t logger, Qnn_ProfileHandle_t profile, Qnn_SignalHandle_t signal,
      QnnContext_Buffer_t *update);
  void *contextFreeBinarySectionUpdate; /* takes an opaque struct by value */
} QnnInterface_ImplementationV2_32_t;
#ifdef __cplusplus
#define QNN_INTERFACE_VER_TYPE_INIT {}
#else
#define QNN_INTERFACE_VER_TYPE_INIT {0}
#endif

/* Names for the table's type and member that outlast a change of version. */
#define QNN_INTERFACE_VER_TYPE QnnInterface_ImplementationV2_32_t
#define QNN_INTERFACE_VER_NAME v2_32

/* A provider. It lives until its library is unloaded. */
typedef struct {
  uint32_t backendId;
  const char *providerName;
  Qnn_ApiVersion_t apiVersion;
  union {
    QnnInterface_ImplementationV2_32_t v2_32;
  };
} QnnInterface_t;
#define QNN_INTERFACE_INIT \
  {QNN_BACKEND_ID_NULL, NULL, QNN_API_VERSION_INIT, {QNN_INTERFACE_VER_TYPE_INIT}}

Qnn_ErrorHandle_t QnnInterface_getProviders(const QnnInterface_t ***providers, uint32_t *count);

#ifdef __cplusplus
}
#endif

#endif
