/* What an app does with the execute-only library, through QNN's interface. */
#include "harness.h"
#include "qnn_system.h"

static const QNN_INTERFACE_VER_TYPE *interface(void) {
  const QnnInterface_t **providers;
  REQUIRE(QnnInterface_getProviders(&providers, &(uint32_t){0}) == QNN_SUCCESS);
  return &providers[0]->QNN_INTERFACE_VER_NAME;
}

static const QNN_SYSTEM_INTERFACE_VER_TYPE *system_interface(void) {
  const QnnSystemInterface_t **providers;
  REQUIRE(QnnSystemInterface_getProviders(&providers, &(uint32_t){0}) == QNN_SUCCESS);
  return &providers[0]->QNN_SYSTEM_INTERFACE_VER_NAME;
}

/* A tensor at its largest, with its own dimensions and a zeroed buffer. One that would be large gets too little. */
static Qnn_Tensor_t with_buffer(Qnn_Tensor_t tensor) {
  enum { MOST_BYTES = 1 << 16 };
  const uint32_t *declared = tensor.v2.dimensions,
                 bits = (tensor.v2.dataType >> 4 & 15) * 10 + (tensor.v2.dataType & 15);
  size_t bytes = qk_ceil_div(bits, 8);
  tensor.v2.dimensions = calloc(tensor.v2.rank, sizeof *declared);
  for (size_t axis = 0; axis < tensor.v2.rank; axis++)
    bytes = qk_min(bytes * (tensor.v2.dimensions[axis] = declared[axis]), MOST_BYTES);
  tensor.v2.clientBuf = (Qnn_ClientBuffer_t){calloc(bytes, 1), (uint32_t)bytes};
  return tensor;
}

static bool execute(Qnn_ContextHandle_t context, const QnnSystemContext_GraphInfoV1_t *info) {
  const uint32_t inputs = info->numGraphInputs, count = inputs + info->numGraphOutputs;
  Qnn_Tensor_t *tensors = calloc(count, sizeof *tensors);
  for (size_t i = 0; i < count; i++)
    tensors[i] = with_buffer(i < inputs ? info->graphInputs[i] : info->graphOutputs[i - inputs]);
  Qnn_GraphHandle_t graph;
  bool ran =
      interface()->graphRetrieve(context, info->graphName, &graph) == QNN_SUCCESS &&
      interface()->graphExecute(graph, tensors, inputs, tensors + inputs, count - inputs, NULL, NULL) == QNN_SUCCESS;
  for (size_t i = 0; i < count; i++) free(tensors[i].v2.dimensions), free(tensors[i].v2.clientBuf.data);
  free(tensors);
  return ran;
}

bool run_as_app(qk_bytes file) {
  Qnn_BackendHandle_t backend;
  Qnn_ContextHandle_t context;
  QnnSystemContext_Handle_t reader;
  const QnnSystemContext_BinaryInfo_t *info;
  REQUIRE(interface()->backendCreate(NULL, NULL, &backend) == QNN_SUCCESS);
  REQUIRE(system_interface()->systemContextCreate(&reader) == QNN_SUCCESS);
  bool ran =
      system_interface()->systemContextGetMetaData(reader, file.data, file.size, &info) == QNN_SUCCESS &&
      interface()->contextCreateFromBinary(backend, NULL, NULL, file.data, file.size, &context, NULL) == QNN_SUCCESS;
  for (size_t i = 0; ran && i < info->contextBinaryInfoV1.numGraphs; i++)
    ran = execute(context, &info->contextBinaryInfoV1.graphs[i].graphInfoV1);
  REQUIRE(system_interface()->systemContextFree(reader) == QNN_SUCCESS &&
          interface()->backendFree(backend) == QNN_SUCCESS);
  return ran;
}
