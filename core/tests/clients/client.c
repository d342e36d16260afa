/* usage: client LIBRARY GATE_PACKAGE [SCENARIO] */
#include "client.h"

#include <dlfcn.h>
#include <setjmp.h>

const char *library_path, *package_path;
const QNN_INTERFACE_VER_TYPE *qnn;
Qnn_BackendHandle_t backend;
Qnn_ContextHandle_t context;
char logged[4096];

static struct {
  const char *name;
  void (*run)(void);
} scenarios[64];
static size_t scenario_count;
static jmp_buf way_out;

void enrol(const char *name, void (*scenario)(void)) {
  scenarios[scenario_count].name = name;
  scenarios[scenario_count++].run = scenario;
}

/* Runs may be in flight that point into the scenario's stack, so a failure ends the program. */
void give_up(const char *file, int line, const char *what, uint64_t code) {
  const char *message = NULL;
  if (code) qnn->errorGetVerboseMessage(code, &message);
  printf("failed at %s:%d: %s gave %u. %s\n", file, line, what, (unsigned)code, message ? message : "");
  fflush(stdout);
  _Exit(1);
}

void skip(void) { longjmp(way_out, 1); }

Qnn_Tensor_t tensor(const char *name, int type, Qnn_DataType_t data_type, const uint32_t *shape, size_t rank) {
  Qnn_Tensor_t result = {.version = QNN_TENSOR_VERSION_2, .v2 = QNN_TENSOR_V2_INIT};
  result.v2.name = name;
  result.v2.type = (Qnn_TensorType_t)type;
  result.v2.dataType = data_type;
  result.v2.rank = (uint32_t)rank;
  result.v2.dimensions = memcpy(calloc(rank, sizeof *shape), shape, rank * sizeof *shape);
  result.v2.memType = QNN_TENSORMEMTYPE_RAW;
  return result;
}

Qnn_Tensor_t dynamic(Qnn_Tensor_t tensor, uint32_t axis) {
  if (!tensor.v2.isDynamicDimensions) tensor.v2.isDynamicDimensions = calloc(tensor.v2.rank, 1);
  tensor.v2.isDynamicDimensions[axis] = 1;
  return tensor;
}

Qnn_Tensor_t holding(Qnn_Tensor_t tensor, void *data, size_t size) {
  tensor.v1.clientBuf = (Qnn_ClientBuffer_t){data, (uint32_t)size};
  return tensor;
}

Qnn_Tensor_t created(Qnn_GraphHandle_t graph, Qnn_Tensor_t tensor) {
  OK(qnn->tensorCreateGraphTensor(graph, &tensor));
  return tensor;
}

Qnn_Param_t number(const char *name, uint32_t value) {
  return (Qnn_Param_t){QNN_PARAMTYPE_SCALAR, name, .scalarParam = {QNN_DATATYPE_UINT_32, .uint32Value = value}};
}

Qnn_OpConfig_t node(const char *type, Qnn_Tensor_t *inputs, size_t input_count, Qnn_Tensor_t *outputs,
                    size_t output_count) {
  return (Qnn_OpConfig_t){QNN_OPCONFIG_VERSION_1,
                          {outputs[0].v1.name, QNN_OP_PACKAGE_NAME_QTI_AISW, type, 0, NULL, (uint32_t)input_count,
                           inputs, (uint32_t)output_count, outputs}};
}

Qnn_OpConfig_t with_params(Qnn_OpConfig_t node, Qnn_Param_t *params, size_t count) {
  node.v1.params = params;
  node.v1.numOfParams = (uint32_t)count;
  return node;
}

Qnn_GraphHandle_t new_graph(const char *name) {
  Qnn_GraphHandle_t graph;
  OK(qnn->graphCreate(context, name, NULL, &graph));
  return graph;
}

relu_graph new_relu(const char *name, Qnn_DataType_t data_type) {
  relu_graph relu = {.graph = new_graph(name)};
  relu.x = created(relu.graph, tensor("x", INPUT, data_type, SHAPE(1, 4)));
  relu.y = created(relu.graph, tensor("y", OUTPUT, data_type, SHAPE(1, 4)));
  OK(qnn->graphAddNode(relu.graph, node("Relu", &relu.x, 1, &relu.y, 1)));
  OK(qnn->graphFinalize(relu.graph, NULL, NULL));
  return relu;
}

void check_relu(Qnn_GraphHandle_t graph, Qnn_Tensor_t x, Qnn_Tensor_t y) {
  float input[] = {-2, -0.5f, 0.5f, 2}, output[] = {9, 9, 9, 9};
  OK(qnn->graphExecute(graph, TENSORS(HOLDING(x, input)), TENSORS(HOLDING(y, output)), NULL, NULL));
  CHECK(SAME(output, 0, 0, 0.5f, 2));
}

bool message_has(Qnn_ErrorHandle_t error, const char *words) {
  const char *message;
  OK(qnn->errorGetVerboseMessage(error, &message));
  bool found = strstr(message, words);
  if (!found) printf("the message was: %s\n", message);
  OK(qnn->errorFreeVerboseMessage(message));
  return found;
}

const QNN_INTERFACE_VER_TYPE *load_table(void *library) {
  CHECK(library);
  __typeof__(QnnInterface_getProviders) *get_providers = dlsym(library, "QnnInterface_getProviders");
  const QnnInterface_t **providers;
  uint32_t count;
  CHECK(get_providers(NULL, &count) == QNN_INTERFACE_ERROR_INVALID_PARAMETER);
  CHECK(get_providers(&providers, &count) == QNN_SUCCESS && count == 1);
  return &providers[0]->QNN_INTERFACE_VER_NAME;
}

static void keep_message(const char *format, QnnLog_Level_t level, uint64_t timestamp, va_list arguments) {
  (void)level, (void)timestamp;
  vsnprintf(logged, sizeof logged, format, arguments);
}

static const char *verdict(void (*scenario)(void)) {
  if (setjmp(way_out)) return "skipped";
  scenario();
  return "passed";
}

int main(int argc, char **argv) {
  library_path = argv[1];
  package_path = argv[2];
  setvbuf(stdout, NULL, _IONBF, 0);
  for (size_t i = 0; i < scenario_count; i++) {
    if (argc > 3 && strcmp(argv[3], scenarios[i].name)) continue;
    printf("%s ", scenarios[i].name);
    /* Loaded and unloaded each time, as ONNX Runtime does for each session. */
    void *library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL);
    qnn = load_table(library);
    Qnn_LogHandle_t logger;
    OK(qnn->logCreate(keep_message, QNN_LOG_LEVEL_ERROR, &logger));
    OK(qnn->backendCreate(logger, NULL, &backend));
    OK(qnn->contextCreate(backend, NULL, NULL, &context));
    const char *result = verdict(scenarios[i].run);
    OK(qnn->backendFree(backend));
    OK(qnn->logFree(logger));
    CHECK(!dlclose(library));
    puts(result);
  }
  return 0;
}
