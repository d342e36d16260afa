/* QNN's System library, libQnnSystem.so, which tells what a context binary holds. */
#ifndef QNN_SYSTEM_H
#define QNN_SYSTEM_H

#include "qnn.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QNN_SYSTEM_API_VERSION_MAJOR 1
#define QNN_SYSTEM_API_VERSION_MINOR 7
#define QNN_SYSTEM_API_VERSION_PATCH 0

typedef void *QnnSystemContext_Handle_t;

/* ---- A graph's name, inputs and outputs. Every version starts as the first does. ---- */

typedef struct {
  const char *graphName;
  uint32_t numGraphInputs;
  Qnn_Tensor_t *graphInputs;
  uint32_t numGraphOutputs;
  Qnn_Tensor_t *graphOutputs;
} QnnSystemContext_GraphInfoV1_t;
#define QNN_SYSTEM_CONTEXT_GRAPH_INFO_V1_INIT {NULL, 0, NULL, 0, NULL}

typedef struct {
  const char *graphName;
  uint32_t numGraphInputs;
  Qnn_Tensor_t *graphInputs;
  uint32_t numGraphOutputs;
  Qnn_Tensor_t *graphOutputs;
  uint32_t numUpdateableTensors;
  Qnn_Tensor_t *updateableTensors;
} QnnSystemContext_GraphInfoV2_t;

typedef struct {
  const char *graphName;
  uint32_t numGraphInputs;
  Qnn_Tensor_t *graphInputs;
  uint32_t numGraphOutputs;
  Qnn_Tensor_t *graphOutputs;
  uint32_t numUpdateableTensors;
  Qnn_Tensor_t *updateableTensors;
  uint32_t graphBlobInfoSize;
  void *graphBlobInfo;
  uint32_t startOpIndex;
  uint32_t endOpIndex;
} QnnSystemContext_GraphInfoV3_t;

typedef enum {
  QNN_SYSTEM_CONTEXT_GRAPH_INFO_VERSION_1 = 1,
  QNN_SYSTEM_CONTEXT_GRAPH_INFO_VERSION_2 = 2,
  QNN_SYSTEM_CONTEXT_GRAPH_INFO_VERSION_3 = 3,
  QNN_SYSTEM_CONTEXT_GRAPH_INFO_UNDEFINED = 0x7FFFFFFF,
} QnnSystemContext_GraphInfoVersion_t;

typedef struct {
  QnnSystemContext_GraphInfoVersion_t version;
  union {
    QnnSystemContext_GraphInfoV1_t graphInfoV1;
    QnnSystemContext_GraphInfoV2_t graphInfoV2;
    QnnSystemContext_GraphInfoV3_t graphInfoV3;
  };
} QnnSystemContext_GraphInfo_t;
#define QNN_SYSTEM_CONTEXT_GRAPH_INFO_INIT \
  {QNN_SYSTEM_CONTEXT_GRAPH_INFO_UNDEFINED, {QNN_SYSTEM_CONTEXT_GRAPH_INFO_V1_INIT}}

/* ---- A binary: who wrote it, for which chip, and its graphs ---- */

typedef struct {
  uint32_t backendId;
  const char *buildId;
  Qnn_Version_t coreApiVersion;
  Qnn_Version_t backendApiVersion;
  const char *socVersion;
  Qnn_Version_t hwInfoBlobVersion;
  Qnn_Version_t contextBlobVersion;
  uint32_t hwInfoBlobSize;
  void *hwInfoBlob;
  uint64_t contextBlobSize;
  uint32_t numContextTensors;
  Qnn_Tensor_t *contextTensors;
  uint32_t numGraphs;
  QnnSystemContext_GraphInfo_t *graphs;
} QnnSystemContext_BinaryInfoV1_t;

typedef struct {
  uint32_t backendId;
  const char *buildId;
  Qnn_Version_t coreApiVersion;
  Qnn_Version_t backendApiVersion;
  const char *socVersion;
  Qnn_Version_t hwInfoBlobVersion;
  Qnn_Version_t contextBlobVersion;
  uint32_t hwInfoBlobSize;
  void *hwInfoBlob;
  uint64_t contextBlobSize;
  uint32_t numContextTensors;
  Qnn_Tensor_t *contextTensors;
  uint32_t numGraphs;
  QnnSystemContext_GraphInfo_t *graphs;
  QnnDevice_PlatformInfo_t *platformInfo;
} QnnSystemContext_BinaryInfoV2_t;

typedef struct {
  uint32_t backendId;
  const char *buildId;
  Qnn_Version_t coreApiVersion;
  Qnn_Version_t backendApiVersion;
  const char *socVersion;
  Qnn_Version_t contextBlobVersion;
  uint64_t contextBlobSize;
  uint32_t numContextTensors;
  Qnn_Tensor_t *contextTensors;
  uint32_t numGraphs;
  QnnSystemContext_GraphInfo_t *graphs;
  QnnDevice_PlatformInfo_t *platformInfo;
  uint32_t contextMetadataSize;
  void *contextMetadata;
  uint32_t socModel;
} QnnSystemContext_BinaryInfoV3_t;

typedef enum {
  QNN_SYSTEM_CONTEXT_BINARY_INFO_VERSION_1 = 1,
  QNN_SYSTEM_CONTEXT_BINARY_INFO_VERSION_2 = 2,
  QNN_SYSTEM_CONTEXT_BINARY_INFO_VERSION_3 = 3,
  QNN_SYSTEM_CONTEXT_BINARY_INFO_UNDEFINED = 0x7FFFFFFF,
} QnnSystemContext_BinaryInfoVersion_t;

typedef struct {
  QnnSystemContext_BinaryInfoVersion_t version;
  union {
    QnnSystemContext_BinaryInfoV1_t contextBinaryInfoV1;
    QnnSystemContext_BinaryInfoV2_t contextBinaryInfoV2;
    QnnSystemContext_BinaryInfoV3_t contextBinaryInfoV3;
  };
} QnnSystemContext_BinaryInfo_t;

/* ---- A log of profile events, for Qualcomm's viewer ---- */

typedef void *QnnSystemProfile_SerializationTargetHandle_t;
typedef struct QnnSystemProfile_SerializationTargetConfig_t QnnSystemProfile_SerializationTargetConfig_t;
typedef struct QnnSystemProfile_ProfileData_t QnnSystemProfile_ProfileData_t;

typedef enum {
  QNN_SYSTEM_PROFILE_SERIALIZATION_TARGET_FILE = 1,
  QNN_SYSTEM_PROFILE_SERIALIZATION_TARGET_UNDEFINED = 0x7FFFFFFF,
} QnnSystemProfile_SerializationTargetType_t;

typedef struct {
  const char *fileName;
  const char *fileDirectory;
} QnnSystemProfile_SerializationTargetFile_t;

typedef struct {
  QnnSystemProfile_SerializationTargetType_t type;
  QnnSystemProfile_SerializationTargetFile_t file;
} QnnSystemProfile_SerializationTarget_t;

/* ---- The calls. Any of them may be NULL. ---- */

typedef struct {
  Qnn_ErrorHandle_t (*systemContextCreate)(QnnSystemContext_Handle_t *system);
  /* Both getters give a description that lives until systemContextFree. Prefer the second. */
  Qnn_ErrorHandle_t (*systemContextGetBinaryInfo)(
      QnnSystemContext_Handle_t system, void *binary, uint64_t size,
      const QnnSystemContext_BinaryInfo_t **info, Qnn_ContextBinarySize_t *infoSize);
  Qnn_ErrorHandle_t (*systemContextGetMetaData)(
      QnnSystemContext_Handle_t system, const void *binary, uint64_t size,
      const QnnSystemContext_BinaryInfo_t **info);
  Qnn_ErrorHandle_t (*systemContextFree)(QnnSystemContext_Handle_t system);
  Qnn_ErrorHandle_t (*systemTensorGetMemoryFootprint)(Qnn_Tensor_t tensor, uint64_t *bytes);
  Qnn_ErrorHandle_t (*systemLogCreate)(
      QnnLog_Callback_t callback, QnnLog_Level_t level, Qnn_LogHandle_t *logger);
  Qnn_ErrorHandle_t (*systemLogSetLogLevel)(Qnn_LogHandle_t logger, QnnLog_Level_t level);
  Qnn_ErrorHandle_t (*systemLogFree)(Qnn_LogHandle_t logger);
  void *undeclared[5]; /* the calls for DLC files */
  Qnn_ErrorHandle_t (*systemProfileCreateSerializationTarget)(
      QnnSystemProfile_SerializationTarget_t where, QnnSystemProfile_SerializationTargetConfig_t *configs,
      uint32_t numConfigs, QnnSystemProfile_SerializationTargetHandle_t *target);
  Qnn_ErrorHandle_t (*systemProfileSerializeEventData)(
      QnnSystemProfile_SerializationTargetHandle_t target, const QnnSystemProfile_ProfileData_t **events,
      uint32_t numEvents);
  Qnn_ErrorHandle_t (*systemProfileFreeSerializationTarget)(
      QnnSystemProfile_SerializationTargetHandle_t target);
} QnnSystemInterface_ImplementationV1_7_t;

#define QNN_SYSTEM_INTERFACE_VER_TYPE QnnSystemInterface_ImplementationV1_7_t
#define QNN_SYSTEM_INTERFACE_VER_NAME v1_7

typedef struct {
  uint32_t backendId;
  const char *providerName;
  Qnn_Version_t systemApiVersion;
  union {
    QnnSystemInterface_ImplementationV1_7_t v1_7;
  };
} QnnSystemInterface_t;

Qnn_ErrorHandle_t QnnSystemInterface_getProviders(const QnnSystemInterface_t ***providers,
                                                  uint32_t *count);

#ifdef __cplusplus
}
#endif

#endif
