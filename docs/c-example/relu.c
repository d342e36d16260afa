/* Builds and runs a Relu graph on any QNN backend library:
 *
 *   relu "$(python -c 'import qnnkit; print(qnnkit.library_path("htp"))')"
 *   relu "$QNN_SDK_ROOT/lib/x86_64-linux-clang/libQnnHtp.so"
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "qnn.h"

static const QNN_INTERFACE_VER_TYPE *qnn;

static void check(Qnn_ErrorHandle_t error, const char *call) {
  if (QNN_GET_ERROR_CODE(error) == QNN_SUCCESS) return;
  const char *message = NULL;
  if (qnn->errorGetVerboseMessage) qnn->errorGetVerboseMessage(error, &message);
  fprintf(stderr, "%s failed with %u: %s\n", call, (unsigned)QNN_GET_ERROR_CODE(error), message ? message : "");
  exit(1);
}

#define CALL(slot, ...) check(qnn->slot(__VA_ARGS__), #slot)

static const QNN_INTERFACE_VER_TYPE *load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  Qnn_ErrorHandle_t (*get_providers)(const QnnInterface_t ***, uint32_t *) =
      library ? dlsym(library, "QnnInterface_getProviders") : NULL;
  if (!get_providers) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  const QnnInterface_t **providers;
  uint32_t count = 0;
  get_providers(&providers, &count);
  for (uint32_t i = 0; i < count; i++)
    if (providers[i]->apiVersion.coreApiVersion.major == QNN_API_VERSION_MAJOR)
      return &providers[i]->QNN_INTERFACE_VER_NAME;
  fprintf(stderr, "%s has no provider of version %d\n", path, QNN_API_VERSION_MAJOR);
  exit(1);
}

static Qnn_Tensor_t create_tensor(Qnn_GraphHandle_t graph, const char *name, Qnn_TensorType_t type) {
  static uint32_t dimensions[] = {1, 4};
  Qnn_Tensor_t tensor = QNN_TENSOR_INIT;
  tensor.v1.name = name;
  tensor.v1.type = type;
  tensor.v1.dataType = QNN_DATATYPE_FLOAT_32;
  tensor.v1.rank = 2;
  tensor.v1.dimensions = dimensions;
  tensor.v1.memType = QNN_TENSORMEMTYPE_RAW;
  CALL(tensorCreateGraphTensor, graph, &tensor); /* this gives it its id */
  return tensor;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s LIBRARY\n", argv[0]);
    return 2;
  }
  qnn = load(argv[1]);

  Qnn_BackendHandle_t backend;
  Qnn_ContextHandle_t context;
  Qnn_GraphHandle_t graph;
  CALL(backendCreate, NULL, NULL, &backend);
  CALL(contextCreate, backend, NULL, NULL, &context);
  CALL(graphCreate, context, "example", NULL, &graph);

  Qnn_Tensor_t x = create_tensor(graph, "x", QNN_TENSOR_TYPE_APP_WRITE);
  Qnn_Tensor_t y = create_tensor(graph, "y", QNN_TENSOR_TYPE_APP_READ);
  Qnn_OpConfig_t relu = QNN_OPCONFIG_INIT;
  relu.v1.name = "relu";
  relu.v1.packageName = QNN_OP_PACKAGE_NAME_QTI_AISW;
  relu.v1.typeName = "Relu";
  relu.v1.numOfInputs = relu.v1.numOfOutputs = 1;
  relu.v1.inputTensors = &x;
  relu.v1.outputTensors = &y;
  CALL(backendValidateOpConfig, backend, relu);
  CALL(graphAddNode, graph, relu);
  CALL(graphFinalize, graph, NULL, NULL);

  float input[] = {-2.0f, -0.5f, 0.5f, 2.0f}, output[4];
  x.v1.clientBuf = (Qnn_ClientBuffer_t){input, sizeof input};
  y.v1.clientBuf = (Qnn_ClientBuffer_t){output, sizeof output};
  CALL(graphExecute, graph, &x, 1, &y, 1, NULL, NULL);
  printf("%g %g %g %g\n", output[0], output[1], output[2], output[3]);

  CALL(contextFree, context, NULL);
  CALL(backendFree, backend);
  return 0;
}
