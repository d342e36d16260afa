/* The code that each mistake gets. */
#include "client.h"

SCENARIO(versions_and_capabilities) {
  Qnn_ApiVersion_t version = QNN_API_VERSION_INIT;
  const char *build;
  unsigned parts[4];
  OK(qnn->backendGetApiVersion(&version));
  CHECK(version.coreApiVersion.major == QNN_API_VERSION_MAJOR && version.coreApiVersion.minor >= QNN_API_VERSION_MINOR);
  OK(qnn->backendGetBuildId(&build));
  CHECK(sscanf(build, "v%u.%u.%u.%u", &parts[0], &parts[1], &parts[2], &parts[3]) == 4);
  GIVES(4004, qnn->backendGetApiVersion(NULL));
  GIVES(4004, qnn->backendGetBuildId(NULL));
  CHECK(HAS(GRAPH_SUPPORT_EXECUTE) && HAS(ERROR_GET_VERBOSE_MESSAGE));
  GIVES(1000, qnn->propertyHasCapability(QNN_PROPERTY_GRAPH_SUPPORT_SUBGRAPH));
  GIVES(2000, qnn->propertyHasCapability(987654));

  const QnnBackend_OperationName_t *operations;
  uint32_t count, relus = 0;
  OK(qnn->backendGetSupportedOperations(backend, &count, &operations));
  for (uint32_t i = 0; i < count; i++)
    relus += !strcmp(operations[i].name, "Relu") && !strcmp(operations[i].packageName, "qti.aisw");
  CHECK(relus == 1);
}

static void check_refused(Qnn_Handle_t bad) {
  Qnn_Handle_t out;
  Qnn_Tensor_t x = tensor("x", INPUT, F32, SHAPE(1));
  uint64_t size;
  uint32_t count;
  const QnnProfile_EventId_t *events;
  GIVES(4011, qnn->backendFree(bad));
  GIVES(4011, qnn->backendSetConfig(bad, NULL));
  GIVES(4011, qnn->backendValidateOpConfig(bad, node("Relu", &x, 1, &x, 1)));
  GIVES(4011, qnn->backendRegisterOpPackage(bad, "a", "b", NULL));
  GIVES(5002, qnn->contextCreate(bad, NULL, NULL, &out));
  GIVES(5002, qnn->contextSetConfig(bad, NULL));
  GIVES(5002, qnn->contextGetBinarySize(bad, &size));
  GIVES(5002, qnn->contextCreateFromBinary(bad, NULL, NULL, "x", 1, &out, NULL));
  GIVES(5002, qnn->contextFree(bad, NULL));
  GIVES(6001, qnn->graphCreate(bad, "g", NULL, &out));
  GIVES(6001, qnn->graphRetrieve(bad, "g", &out));
  GIVES(6001, qnn->graphSetConfig(bad, NULL));
  GIVES(6001, qnn->graphAddNode(bad, node("Relu", &x, 1, &x, 1)));
  GIVES(6001, qnn->graphFinalize(bad, NULL, NULL));
  GIVES(6001, qnn->graphExecute(bad, &x, 1, &x, 1, NULL, NULL));
  GIVES(6001, qnn->graphExecuteAsync(bad, &x, 1, &x, 1, NULL, NULL, NULL, NULL));
  GIVES(7001, qnn->tensorCreateGraphTensor(bad, &x));
  GIVES(7001, qnn->tensorCreateContextTensor(bad, &x));
  GIVES(8001, qnn->memRegister(bad, &(Qnn_MemDescriptor_t)QNN_MEM_DESCRIPTOR_INIT, 1, &out));
  GIVES(8001, qnn->memDeRegister(&bad, 1));
  GIVES(9003, qnn->signalCreate(bad, NULL, &out));
  GIVES(9003, qnn->signalTrigger(bad));
  GIVES(9003, qnn->signalFree(bad));
  GIVES(11004, qnn->logSetLogLevel(bad, QNN_LOG_LEVEL_INFO));
  GIVES(11004, qnn->logFree(bad));
  GIVES(12000, qnn->profileCreate(bad, QNN_PROFILE_LEVEL_BASIC, &out));
  GIVES(12000, qnn->profileGetEvents(bad, &events, &count));
  GIVES(12000, qnn->profileGetSubEvents((uintptr_t)bad, &events, &count));
  GIVES(12000, qnn->profileFree(bad));
  GIVES(14000, qnn->deviceSetConfig(bad, NULL));
  GIVES(14000, qnn->deviceFree(bad));
  if (!bad) return; /* NULL means "none" in these */
  GIVES(4011, qnn->backendCreate(bad, NULL, &out));
  GIVES(14000, qnn->deviceCreate(bad, NULL, &out));
  GIVES(5002, qnn->contextCreate(backend, bad, NULL, &out));
}

SCENARIO(null_stale_and_foreign_handles) {
  relu_graph relu = new_relu("g", F32);
  GIVES(4011, qnn->backendFree(context));
  GIVES(6001, qnn->graphFinalize(context, NULL, NULL));
  GIVES(5002, qnn->contextFree(relu.graph, NULL));
  OK(qnn->contextFree(context, NULL));
  Qnn_Handle_t bad[] = {NULL, (void *)1, (void *)-1, &relu, context, relu.graph};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) check_refused(bad[i]);
}

SCENARIO(freeing_a_backend_frees_what_it_made) {
  Qnn_BackendHandle_t other;
  Qnn_DeviceHandle_t device;
  Qnn_ProfileHandle_t profile;
  OK(qnn->backendCreate(NULL, NULL, &other));
  OK(qnn->deviceCreate(NULL, NULL, &device));
  OK(qnn->contextCreate(other, device, NULL, &context));
  OK(qnn->profileCreate(other, QNN_PROFILE_LEVEL_BASIC, &profile));
  relu_graph relu = new_relu("g", F32);
  OK(qnn->graphSetConfig(relu.graph,
                         CONFIG(QnnGraph_Config_t, QNN_GRAPH_CONFIG_OPTION_PROFILE_HANDLE, .profileHandle = profile)));
  GIVES(14003, qnn->deviceFree(device));
  GIVES(14003, qnn->deviceSetConfig(device, NULL));
  OK(qnn->backendFree(other));
  GIVES(6001, qnn->graphFinalize(relu.graph, NULL, NULL));
  GIVES(12000, qnn->profileFree(profile));
  OK(qnn->deviceFree(device));
}

SCENARIO(bad_arguments_and_configurations) {
  Qnn_Handle_t out;
  GIVES(4012,
        qnn->backendCreate(NULL, CONFIG(QnnBackend_Config_t, .option = QNN_BACKEND_CONFIG_OPTION_UNDEFINED), &out));
  GIVES(4003,
        qnn->backendCreate(NULL, CONFIG(QnnBackend_Config_t, .option = QNN_BACKEND_CONFIG_OPTION_PLATFORM), &out));
  GIVES(1004, qnn->deviceCreate(NULL, NULL, NULL));
  GIVES(14001, qnn->deviceCreate(NULL, CONFIG(QnnDevice_Config_t, .option = QNN_DEVICE_CONFIG_OPTION_UNDEFINED), &out));
  GIVES(5000, qnn->contextCreate(backend, NULL, NULL, NULL));
  GIVES(5010, qnn->contextCreate(backend, NULL,
                                 CONFIG(QnnContext_Config_t, QNN_CONTEXT_CONFIG_OPTION_PRIORITY, .priority = 7), &out));
  GIVES(5000, qnn->contextSetConfig(context, CONFIG(QnnContext_Config_t, .option = QNN_CONTEXT_CONFIG_UNDEFINED)));
  GIVES(6000, qnn->graphCreate(context, "g", NULL, NULL));
  GIVES(6000,
        qnn->graphCreate(context, "g", CONFIG(QnnGraph_Config_t, .option = QNN_GRAPH_CONFIG_OPTION_UNDEFINED), &out));
  GIVES(6003, qnn->graphCreate(context, NULL, NULL, &out));
  Qnn_GraphHandle_t graph = new_graph("g");
  GIVES(6003, qnn->graphCreate(context, "g", NULL, &out));
  GIVES(6002, qnn->graphRetrieve(context, "h", &out));
  GIVES(6003, qnn->graphRetrieve(context, "g", NULL));
  OK(qnn->graphRetrieve(context, "g", &out));
  CHECK(out == graph);
  GIVES(11003, qnn->logCreate(NULL, 0, &out));
  GIVES(1004, qnn->profileCreate(backend, 3, &out));

  const QnnDevice_PlatformInfo_t *platform;
  OK(qnn->deviceGetPlatformInfo(NULL, &platform));
  CHECK(platform->v1.numHwDevices == 1 && platform->v1.hwDevices[0].v1.numCores == 1);
  OK(qnn->deviceFreePlatformInfo(NULL, platform));
}

SCENARIO(bad_tensors) {
  Qnn_GraphHandle_t graph = new_graph("g");
  float data[3];
  Qnn_Tensor_t fine = tensor("x", INPUT, F32, SHAPE(4)), bad;
#define REFUSED(code, change) \
  bad = fine, change;         \
  GIVES(code, qnn->tensorCreateGraphTensor(graph, &bad))
  GIVES(7004, qnn->tensorCreateGraphTensor(graph, NULL));
  REFUSED(7004, bad = (Qnn_Tensor_t)QNN_TENSOR_INIT);
  REFUSED(7004, bad.version = 3);
  REFUSED(7004, bad.v2.name = NULL);
  REFUSED(7004, bad.v2.dimensions = NULL);
  REFUSED(7004, bad.v2.dimensions = (uint32_t[]){0});
  REFUSED(7004, bad.v2.dataType = QNN_DATATYPE_STRING);
  REFUSED(7004, bad.v2.dataType = QNN_DATATYPE_UFIXED_POINT_8); /* with no scale */
  REFUSED(7004, bad.v2.type = QNN_TENSOR_TYPE_APP_READWRITE);
  REFUSED(7004, bad.v2.type = QNN_TENSOR_TYPE_STATIC);
  REFUSED(7004, bad = HOLDING(fine, data));
  REFUSED(7004, bad = HOLDING(tensor("c", CONSTANT, F32, SHAPE(4)), data));
  REFUSED(7004, bad = dynamic(HOLDING(tensor("c", CONSTANT, F32, SHAPE(3)), data), 0));
  REFUSED(7004, bad = tensor("huge", INPUT, F32, SHAPE(1u << 31, 1u << 31, 1u << 31)));
  REFUSED(7004, bad.v2.dataFormat = QNN_TENSOR_DATA_FORMAT_SPARSE);
  REFUSED(7005, bad.v2.dataType = QNN_DATATYPE_BFLOAT_16);
  REFUSED(7005, bad.v2.type = QNN_TENSOR_TYPE_UPDATEABLE_NATIVE);
  REFUSED(7005, bad.v2.rank = 1000);
  created(graph, fine);
  GIVES(7003, qnn->tensorCreateGraphTensor(graph, &fine));
  bad = tensor("inner", INNER, F32, SHAPE(4));
  GIVES(7004, qnn->tensorCreateContextTensor(context, &bad));
}

SCENARIO(bad_nodes_leave_the_graph_usable) {
  Qnn_GraphHandle_t graph = new_graph("g");
  GIVES(6022, qnn->graphFinalize(graph, NULL, NULL));
  Qnn_Tensor_t x = created(graph, tensor("x", INPUT, F32, SHAPE(1, 4)));
  Qnn_Tensor_t y = created(graph, tensor("y", OUTPUT, F32, SHAPE(1, 4)));
  Qnn_Tensor_t wide = created(graph, tensor("wide", INNER, F32, SHAPE(1, 5)));
  Qnn_Tensor_t stranger = tensor("stranger", INPUT, F32, SHAPE(1, 4)), retyped = x;
  retyped.v2.dataType = I32;
  Qnn_OpConfig_t foreign = node("Relu", &x, 1, &y, 1), broken = foreign;
  foreign.v1.packageName = "Nowhere";
  broken.v1.inputTensors = NULL;

  GIVES(6005, qnn->graphAddNode(graph, (Qnn_OpConfig_t)QNN_OPCONFIG_INIT));
  GIVES(6005, qnn->graphAddNode(graph, broken));
  GIVES(6005, qnn->graphAddNode(graph, foreign));
  GIVES(6005, qnn->graphAddNode(graph, node("Relu", &retyped, 1, &y, 1)));
  GIVES(6005, qnn->graphAddNode(graph, with_params(node("Relu", &x, 1, &y, 1), PARAMS(number("axis", 1)))));
  GIVES(6005, qnn->graphAddNode(graph, node("Rellu", &x, 1, &y, 1)));
  CHECK(message_has(6005, "did you mean 'Relu'"));
  GIVES(6004, qnn->graphAddNode(graph, node("Relu", &stranger, 1, &y, 1)));
  GIVES(6004, qnn->graphAddNode(graph, node("Relu", &x, 1, &x, 1)));
  GIVES(6007, qnn->graphAddNode(graph, node("Relu", &wide, 1, &y, 1)));
  GIVES(6005, qnn->graphAddNode(graph, node("Relu", &x, 1, &wide, 1)));
  CHECK(message_has(6005, "node 'wide' (Relu)") && message_has(6005, "float32[1, 5]") && message_has(6005, "remedy:"));
  CHECK(strstr(logged, "node 'wide' (Relu)"));
  GIVES(6022, qnn->graphFinalize(graph, NULL, NULL));
  CHECK(message_has(6022, "no node writes the output 'y'"));
  GIVES(6023, qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));

  GIVES(3110, qnn->backendValidateOpConfig(backend, node("Relu", &x, 1, &wide, 1)));
  GIVES(3110, qnn->backendValidateOpConfig(backend, node("Rellu", &x, 1, &y, 1)));
  GIVES(3110, qnn->backendValidateOpConfig(backend, broken));
  GIVES(4005, qnn->backendValidateOpConfig(backend, foreign));
  OK(qnn->backendValidateOpConfig(backend, node("Relu", &stranger, 1, &y, 1)));

  Qnn_Tensor_t only_an_id = QNN_TENSOR_INIT;
  only_an_id.v1.id = x.v2.id;
  OK(qnn->graphAddNode(graph, node("Relu", &only_an_id, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  GIVES(6024, qnn->graphAddNode(graph, node("Relu", &x, 1, &y, 1)));
  check_relu(graph, x, y);
}

SCENARIO(bad_runs_write_nothing) {
  relu_graph relu = new_relu("g", F32);
  float input[8] = {1, 2, 3, 4}, output[8] = {0};
  Qnn_Tensor_t x = HOLDING(relu.x, input), y = HOLDING(relu.y, output), bad;
#define RUN(inputs, outputs) qnn->graphExecute(relu.graph, inputs, 1, outputs, 1, NULL, NULL)
  GIVES(6000, RUN(NULL, &y));
  GIVES(6000, qnn->graphExecute(relu.graph, &x, 0, &y, 1, NULL, NULL));
  GIVES(6000, qnn->graphExecute(relu.graph, TENSORS(x, x), &y, 1, NULL, NULL));
  GIVES(6000, qnn->graphExecute(relu.graph, &x, 1, &y, 1, &relu, NULL));
  GIVES(6004, RUN(&y, &x));
  bad = holding(y, output, 15);
  GIVES(6004, RUN(&x, &bad));
  CHECK(message_has(6004, "'y' takes 16 bytes, but its buffer holds 15"));
  bad = holding(x, NULL, 16);
  GIVES(6004, RUN(&bad, &y));
  bad = holding(x, (char *)input + 1, 16);
  GIVES(6004, RUN(&bad, &y));
  bad = x, bad.v2.dataType = I32;
  GIVES(6004, RUN(&bad, &y));
  bad = x, bad.v2.dimensions = (uint32_t[]){4, 1};
  GIVES(6004, RUN(&bad, &y));
  bad = x, bad.v2.dimensions = (uint32_t[]){2, 4};
  GIVES(1000, RUN(&bad, &y)); /* a multiple of the batch */
  CHECK(SAME(output, 0, 0, 0, 0, 0, 0, 0, 0));
  OK(RUN(&x, &y));
  CHECK(SAME(output, 1, 2, 3, 4, 0, 0, 0, 0) && y.v2.isProduced);
}

SCENARIO(a_run_needs_no_memory_type) {
  relu_graph relu = new_relu("g", F32);
  relu.x.v2.memType = relu.y.v2.memType = ((Qnn_Tensor_t)QNN_TENSOR_INIT).v1.memType;
  check_relu(relu.graph, relu.x, relu.y);
}

SCENARIO(messages) {
  const char *message = "";
  OK(qnn->errorGetMessage(0xABCD0000 | 6004, &message));
  CHECK(!strcmp(message, "QNN_GRAPH_ERROR_INVALID_TENSOR"));
  GIVES(10001, qnn->errorGetMessage(54321, &message));
  CHECK(!message);
  GIVES(10001, qnn->errorGetVerboseMessage(54321, &message));
  GIVES(10000, qnn->errorGetMessage(6004, NULL));
  GIVES(10000, qnn->errorFreeVerboseMessage("not the library's"));

  Qnn_GraphHandle_t graph;
  char name[3000] = "%s%n";
  memset(name + 4, 'a', sizeof name - 5);
  GIVES(6002, qnn->graphRetrieve(context, name, &graph));
  CHECK(strstr(logged, "'%s%naaa"));
}

static int fetches, frees;
static float fetched[] = {10, 20, 30, 40};

static Qnn_ErrorHandle_t fetch(Qnn_ContextHandle_t owner, Qnn_GraphHandle_t graph, uint64_t id,
                               Qnn_ClientBuffer_t *buffer) {
  fetches += owner == context && graph && id;
  *buffer = (Qnn_ClientBuffer_t){fetched, sizeof fetched};
  return QNN_SUCCESS;
}

static Qnn_ErrorHandle_t release(Qnn_ContextHandle_t owner, Qnn_GraphHandle_t graph, uint64_t id) {
  frees += owner == context && graph && id;
  memset(fetched, 0, sizeof fetched);
  return QNN_SUCCESS;
}

SCENARIO(constants_are_copied_and_tensors_come_in_any_order) {
  float ones[] = {1, 1, 1, 1}, a[] = {1, 2, 3, 4}, b[] = {8, 8, 8, 8}, sum[4], difference[4];
  Qnn_Tensor_t shared = HOLDING(tensor("shared", CONSTANT, F32, SHAPE(4)), ones);
  OK(qnn->tensorCreateContextTensor(context, &shared));
  memset(ones, 0, sizeof ones);
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t late = tensor("late", CONSTANT, F32, SHAPE(4)), first = tensor("a", INPUT, F32, SHAPE(4));
  late.v2.memType = QNN_TENSORMEMTYPE_RETRIEVE_RAW;
  late.v2.retrieveRaw = &(Qnn_TensorRetrieveRaw_t){fetch, release};
  late = created(graph, late);
  CHECK(fetches == 1 && frees == 1);
  first.version = QNN_TENSOR_VERSION_1;
  first = created(graph, first);
  Qnn_Tensor_t second = created(graph, tensor("b", INPUT, F32, SHAPE(4)));
  Qnn_Tensor_t y = created(graph, tensor("sum", OUTPUT, F32, SHAPE(4)));
  Qnn_Tensor_t z = created(graph, tensor("difference", OUTPUT, F32, SHAPE(4)));
  OK(qnn->graphAddNode(graph, node("ElementWiseAdd", TENSORS(first, shared), &y, 1)));
  OK(qnn->graphAddNode(graph, node("ElementWiseSubtract", TENSORS(late, second), &z, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  OK(qnn->graphExecute(graph, TENSORS(HOLDING(second, b), HOLDING(first, a)),
                       TENSORS(HOLDING(z, difference), HOLDING(y, sum)), NULL, NULL));
  CHECK(SAME(sum, 2, 3, 4, 5) && SAME(difference, 2, 12, 22, 32));
}

SCENARIO(names_with_one_hash_get_different_ids) {
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t x = created(graph, tensor("costarring", INPUT, F32, SHAPE(1, 4)));
  Qnn_Tensor_t y = created(graph, tensor("liquid", OUTPUT, F32, SHAPE(1, 4)));
  CHECK(y.v2.id == x.v2.id + 1);
  OK(qnn->graphAddNode(graph, node("Relu", &x, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  check_relu(graph, x, y);
}
