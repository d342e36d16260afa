/* Dynamic sizes, sparsity, early ends, registered memory, profiles and binaries. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client.h"

SCENARIO(dynamic_dimensions) {
  CHECK(HAS(TENSOR_SUPPORT_DYNAMIC_DIMENSIONS));
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t x = created(graph, dynamic(tensor("x", INPUT, F32, SHAPE(3, 2)), 0));
  Qnn_Tensor_t positive = created(graph, dynamic(tensor("positive", INNER, F32, SHAPE(3, 2)), 0));
  Qnn_Tensor_t y = created(graph, dynamic(tensor("y", OUTPUT, F32, SHAPE(6)), 0));
  OK(qnn->graphAddNode(graph, node("Relu", &x, 1, &positive, 1)));
  OK(qnn->graphAddNode(graph, node("Reshape", &positive, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));

  float input[] = {-1, 2, -3, 4, 5, 6, 7, 8}, output[] = {9, 9, 9, 9, 9, 9};
  x = HOLDING(x, input), y = HOLDING(y, output);
  x.v2.dimensions[0] = 2;
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(y.v2.dimensions[0] == 4 && SAME(output, 0, 2, 0, 4, 9, 9));
  x.v2.dimensions[0] = 4;
  GIVES(6036, qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(!y.v2.isProduced);
  x.v2.dimensions[0] = 3;
  GIVES(6036, qnn->graphExecute(graph, &x, 1, TENSORS(holding(y, output, 20)), NULL, NULL));
  CHECK(SAME(output, 0, 2, 0, 4, 5, 9) && message_has(6036, "holds only 20 bytes"));
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(y.v2.dimensions[0] == 6 && SAME(output, 0, 2, 0, 4, 5, 6));
}

SCENARIO(sizes_that_depend_on_data) {
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t x = created(graph, tensor("x", INPUT, F32, SHAPE(5)));
  Qnn_Tensor_t y = created(graph, dynamic(tensor("y", OUTPUT, QNN_DATATYPE_UINT_32, SHAPE(3, 1)), 0));
  OK(qnn->graphAddNode(graph, node("NonZero", &x, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  Qnn_GraphHandle_t padded = new_graph("padded");
  Qnn_Tensor_t same = created(padded, x), fixed = created(padded, tensor("y", OUTPUT, I32, SHAPE(3, 1)));
  OK(qnn->graphAddNode(padded, node("NonZero", &same, 1, &fixed, 1)));
  OK(qnn->graphFinalize(padded, NULL, NULL));
  float many[] = {1, 1, 0, 1, 1}, few[] = {0, 1, 0, 0, 1};
  uint32_t found[8] = {0};
  y = HOLDING(y, found);
  GIVES(6036, qnn->graphExecute(graph, TENSORS(HOLDING(x, many)), &y, 1, NULL, NULL));
  CHECK(found[1] == 1 && found[2] == 3 && found[3] == 0 && !y.v2.isProduced); /* up to its maximum, and no further */
  OK(qnn->graphExecute(graph, TENSORS(HOLDING(x, few)), &y, 1, NULL, NULL));
  CHECK(y.v2.dimensions[0] == 2 && y.v2.dimensions[1] == 1 && found[0] == 1 && found[1] == 4);
  OK(qnn->graphExecute(padded, TENSORS(HOLDING(same, few)), TENSORS(HOLDING(fixed, found)), NULL, NULL));
  CHECK(found[0] == 1 && found[1] == 4 && (int32_t)found[2] == -1);
}

SCENARIO(an_inner_tensor_is_held_to_its_maximum) {
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t x = created(graph, tensor("x", INPUT, F32, SHAPE(3)));
  Qnn_Tensor_t places = created(graph, dynamic(tensor("places", INNER, I32, SHAPE(2, 1)), 0));
  Qnn_Tensor_t y = created(graph, dynamic(tensor("y", OUTPUT, F32, SHAPE(3, 1)), 0));
  OK(qnn->graphAddNode(graph, node("NonZero", &x, 1, &places, 1)));
  OK(qnn->graphAddNode(graph, node("Cast", &places, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  float input[] = {1, 1, 1}, output[3];
  x = HOLDING(x, input), y = HOLDING(y, output);
  GIVES(6036, qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(message_has(6036, "'places' outgrows"));
  input[0] = 0;
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(y.v2.dimensions[0] == 2 && SAME(output, 1, 2));
}

SCENARIO(suppression_has_rows_for_more_boxes_than_there_are) {
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t boxes = created(graph, tensor("boxes", INPUT, F32, SHAPE(1, 2, 4)));
  Qnn_Tensor_t scores = created(graph, tensor("scores", INPUT, F32, SHAPE(1, 1, 2)));
  Qnn_Tensor_t chosen = created(graph, tensor("chosen", OUTPUT, I32, SHAPE(3, 3)));
  Qnn_Param_t overlap = {QNN_PARAMTYPE_SCALAR, "iou_threshold", .scalarParam = {F32, .floatValue = 0.5f}};
  OK(qnn->graphAddNode(graph, with_params(node("NonMaxSuppression", TENSORS(boxes, scores), &chosen, 1),
                                          PARAMS(overlap, number("max_boxes_selected", 3)))));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  float corners[] = {0, 0, 1, 1, 2, 2, 3, 3}, marks[] = {0.25f, 0.75f};
  int32_t rows[9];
  OK(qnn->graphExecute(graph, TENSORS(HOLDING(boxes, corners), HOLDING(scores, marks)), TENSORS(HOLDING(chosen, rows)),
                       NULL, NULL));
  CHECK(!memcmp(rows, (int32_t[9]){0, 0, 1}, sizeof rows));
}

static Qnn_Tensor_t sparse(const char *name, uint32_t capacity) {
  Qnn_Tensor_t result = tensor(name, INNER, F32, SHAPE(2, 3));
  result.v2.dataFormat = QNN_TENSOR_DATA_FORMAT_SPARSE;
  result.v2.sparseParams = (Qnn_SparseParams_t){QNN_SPARSE_LAYOUT_HYBRID_COO, .hybridCoo = {capacity, 2}};
  return result;
}

SCENARIO(sparsity) {
  CHECK(HAS(TENSOR_SUPPORT_SPARSITY));
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t indices = created(graph, dynamic(tensor("indices", INPUT, I32, SHAPE(4, 2)), 0));
  Qnn_Tensor_t values = created(graph, dynamic(tensor("values", INPUT, F32, SHAPE(4)), 0));
  Qnn_Tensor_t entries = created(graph, sparse("entries", 3)), positive = created(graph, sparse("positive", 3));
  Qnn_Tensor_t y = created(graph, tensor("y", OUTPUT, F32, SHAPE(2, 3)));
  OK(qnn->backendValidateOpConfig(backend, node("Relu", &entries, 1, &positive, 1)));
  OK(qnn->graphAddNode(graph, node("CreateSparse", TENSORS(indices, values), &entries, 1)));
  OK(qnn->graphAddNode(graph, node("Relu", &entries, 1, &positive, 1)));
  OK(qnn->graphAddNode(graph, node("SparseToDense", &positive, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));

  int32_t places[] = {0, 1, 1, 2, 1, 0, 0, 0};
  float numbers[] = {5, 7, -1, 2}, dense[6];
  Qnn_Tensor_t inputs[] = {HOLDING(indices, places), HOLDING(values, numbers)};
  y = HOLDING(y, dense);
  GIVES(6037, qnn->graphExecute(graph, inputs, 2, &y, 1, NULL, NULL));
  indices.v2.dimensions[0] = values.v2.dimensions[0] = 3;
  OK(qnn->graphExecute(graph, inputs, 2, &y, 1, NULL, NULL));
  CHECK(SAME(dense, 0, 5, 0, 0, 0, 7));
  places[1] = 3;
  GIVES(6037, qnn->graphExecute(graph, inputs, 2, &y, 1, NULL, NULL));
}

SCENARIO(early_termination) {
  CHECK(HAS(GRAPH_SUPPORT_EARLY_TERMINATION));
  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t x = created(graph, tensor("x", INPUT, F32, SHAPE(1)));
  Qnn_Tensor_t window = created(graph, tensor("window", OUTPUT, F32, SHAPE(3)));
  Qnn_Tensor_t always = created(graph, tensor("always", OUTPUT, F32, SHAPE(1)));
  OK(qnn->graphAddNode(graph,
                       with_params(node("Buffer", &x, 1, &window, 1),
                                   PARAMS(number("buffer_size", 3), number("buffer_dim", 0), number("stride", 2)))));
  OK(qnn->graphAddNode(graph, node("Relu", &x, 1, &always, 1)));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  float frames[3], latest[1];
  Qnn_Tensor_t outputs[] = {HOLDING(window, frames), HOLDING(always, latest)};
  for (int frame = 1; frame <= 5; frame++) {
    bool full = frame == 3 || frame == 5;
    float input[] = {frame};
    GIVES(full ? 0 : 6038, qnn->graphExecute(graph, TENSORS(HOLDING(x, input)), outputs, 2, NULL, NULL));
    CHECK(outputs[0].v2.isProduced == full && outputs[1].v2.isProduced && latest[0] == frame);
    CHECK(!full || SAME(frames, frame - 2, frame - 1, frame));
  }
}

/* The one event of that type under a profile's only top event. */
static QnnProfile_EventData_t only_event(Qnn_ProfileHandle_t profile, QnnProfile_EventType_t type, uint32_t *matches) {
  const QnnProfile_EventId_t *ids;
  uint32_t count;
  QnnProfile_EventData_t found = QNN_PROFILE_EVENT_DATA_INIT, event;
  OK(qnn->profileGetEvents(profile, &ids, &count));
  CHECK(count == 1);
  OK(qnn->profileGetEventData(ids[0], &event));
  if ((*matches = event.type == type)) return event;
  OK(qnn->profileGetSubEvents(ids[0], &ids, &count));
  for (uint32_t i = 0; i < count; i++) {
    OK(qnn->profileGetEventData(ids[i], &event));
    if (event.type == type) found = event, ++*matches;
  }
  return found;
}

static Qnn_MemDescriptor_t four_halves(Qnn_MemType_t kind, int fd) {
  static uint32_t shape[] = {1, 4};
  return (Qnn_MemDescriptor_t){{2, shape, NULL}, QNN_DATATYPE_FLOAT_16, kind, .ionInfo = {fd}};
}

static Qnn_Tensor_t in_memory(Qnn_Tensor_t tensor, Qnn_MemHandle_t memory) {
  tensor.v2.memType = QNN_TENSORMEMTYPE_MEMHANDLE;
  tensor.v2.memHandle = memory;
  return tensor;
}

SCENARIO(registered_memory) {
  enum { SIZE = 8192, OFFSET = 4096 + 64, COPIED_BYTES = 1002 };
  relu_graph relu = new_relu("g", QNN_DATATYPE_FLOAT_16);
  int fd = memfd_create("tensors", 0);
  CHECK(!ftruncate(fd, SIZE));
  QnnMemHtp_Descriptor_t part = {QNN_HTP_MEM_SHARED_BUFFER, SIZE, .sharedBufferConfig = {fd, OFFSET}};
  Qnn_MemDescriptor_t places[] = {four_halves(QNN_MEM_TYPE_ION, fd), four_halves(QNN_MEM_TYPE_CUSTOM, 0)};
  places[1].customInfo = &part;
  Qnn_MemHandle_t memory[2];
  OK(qnn->memRegister(context, places, 2, memory));

  const uint16_t input[] = {0xBC00, 0x3C00, 0xC000, 0x4000}, expected[] = {0, 0x3C00, 0, 0x4000};
  uint16_t output[4];
  int status;
  if (!fork()) _exit(pwrite(fd, input, sizeof input, 0) != sizeof input);
  CHECK(wait(&status) > 0 && !status);
  Qnn_ProfileHandle_t profile;
  OK(qnn->profileCreate(backend, QNN_PROFILE_LEVEL_BASIC, &profile));
  Qnn_Tensor_t x = in_memory(relu.x, memory[0]), y = in_memory(relu.y, memory[1]);
  OK(qnn->graphExecute(relu.graph, &x, 1, &y, 1, profile, NULL));
  CHECK(pread(fd, output, sizeof output, OFFSET) == sizeof output && !memcmp(output, expected, sizeof output));
  uint32_t matches;
  QnnProfile_EventData_t copied = only_event(profile, COPIED_BYTES, &matches);
  CHECK(matches == 1 && copied.unit == QNN_PROFILE_EVENTUNIT_BYTES);
  printf("copied=%u ", (unsigned)copied.value);

  Qnn_MemHandle_t more[2] = {&part, &part};
  int duplicate = dup(fd), small = memfd_create("small", 0);
  CHECK(!ftruncate(small, 7));
  GIVES(8002, qnn->memRegister(context, LIST(Qnn_MemDescriptor_t, four_halves(QNN_MEM_TYPE_DMA_BUF, duplicate)), more));
  GIVES(8004, qnn->memRegister(context, LIST(Qnn_MemDescriptor_t, four_halves(QNN_MEM_TYPE_ION, small)), more));
  GIVES(8000, qnn->memRegister(context, LIST(Qnn_MemDescriptor_t, four_halves(QNN_MEM_TYPE_ION, -1)), more));
  GIVES(8003, qnn->memRegister(context, LIST(Qnn_MemDescriptor_t, four_halves(QNN_MEM_TYPE_ION, 999)), more));
  GIVES(8005, qnn->memRegister(context, LIST(Qnn_MemDescriptor_t, four_halves(QNN_MEM_TYPE_UNDEFINED, fd)), more));
  GIVES(8000, qnn->memRegister(context, NULL, 1, more));
  part.sharedBufferConfig.offset = 33;
  GIVES(8000, qnn->memRegister(context, &places[1], 1, more));
  part.sharedBufferConfig.offset = SIZE - 6;
  GIVES(8004, qnn->memRegister(context, &places[1], 1, more));

  part.sharedBufferConfig.offset = 64; /* all or nothing */
  GIVES(8002, qnn->memRegister(context, LIST(Qnn_MemDescriptor_t, places[1], places[0]), more));
  CHECK(!more[0] && !more[1]);
  OK(qnn->memRegister(context, &places[1], 1, more));

  close(fd), close(duplicate), close(small);
  OK(qnn->graphExecute(relu.graph, &x, 1, &y, 1, NULL, NULL));
  GIVES(8001, qnn->memDeRegister(LIST(Qnn_MemHandle_t, NULL, memory[1])));
  GIVES(6004, qnn->graphExecute(relu.graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(message_has(6004, "no longer"));
}

SCENARIO(profiles) {
  Qnn_ProfileHandle_t basic, detailed;
  OK(qnn->profileCreate(backend, QNN_PROFILE_LEVEL_BASIC, &basic));
  OK(qnn->profileCreate(backend, QNN_PROFILE_LEVEL_DETAILED, &detailed));
  Qnn_GraphHandle_t graph = new_graph("timed");
  float input[4] = {0}, output[4];
  Qnn_Tensor_t x = HOLDING(created(graph, tensor("x", INPUT, F32, SHAPE(4))), input);
  Qnn_Tensor_t y = HOLDING(created(graph, tensor("my/node", OUTPUT, F32, SHAPE(4))), output);
  OK(qnn->graphAddNode(graph, node("Sigmoid", &x, 1, &y, 1)));
  OK(qnn->graphFinalize(graph, basic, NULL));
  uint32_t matches, count;
  QnnProfile_EventData_t event = only_event(basic, QNN_PROFILE_EVENTTYPE_FINALIZE, &matches);
  CHECK(matches == 1 && event.value > 0 && event.unit == QNN_PROFILE_EVENTUNIT_MICROSEC &&
        !strcmp(event.identifier, "timed"));

  const QnnProfile_EventId_t *ids;
  OK(qnn->profileGetEvents(basic, &ids, &count));
  QnnProfile_EventId_t earlier = ids[0];
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, basic, NULL));
  GIVES(12000, qnn->profileGetEventData(earlier, &event));
  only_event(basic, QNN_PROFILE_EVENTTYPE_EXECUTE_DEVICE, &matches);
  CHECK(matches == 1);
  only_event(basic, QNN_PROFILE_EVENTTYPE_NODE, &matches);
  CHECK(matches == 0);
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, detailed, NULL));
  event = only_event(detailed, QNN_PROFILE_EVENTTYPE_NODE, &matches);
  CHECK(matches == 1 && !strcmp(event.identifier, "my/node"));

  Qnn_ProfileHandle_t bound;
  OK(qnn->profileCreate(backend, QNN_PROFILE_LEVEL_BASIC, &bound));
  const QnnGraph_Config_t **binding =
      CONFIG(QnnGraph_Config_t, QNN_GRAPH_CONFIG_OPTION_PROFILE_HANDLE, .profileHandle = bound);
  OK(qnn->graphSetConfig(graph, binding));
  for (int i = 0; i < 20; i++) OK(qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  OK(qnn->profileGetEvents(bound, &ids, &count));
  QnnProfile_ExtendedEventData_t first, last;
  OK(qnn->profileGetExtendedEventData(ids[0], &first));
  OK(qnn->profileGetExtendedEventData(ids[19], &last));
  CHECK(count == 20 && last.v1.type == QNN_PROFILE_EVENTTYPE_EXECUTE);
  CHECK(first.v1.timestamp + first.v1.value.uint64Value <= last.v1.timestamp);
  GIVES(6000, qnn->graphExecute(graph, &x, 1, &y, 1, basic, NULL));
  GIVES(6032, qnn->graphCreate(context, "other", binding, &(Qnn_GraphHandle_t){NULL}));
  GIVES(12001, qnn->profileFree(bound));

  OK(qnn->profileSetConfig(detailed,
                           CONFIG(QnnProfile_Config_t, QNN_PROFILE_CONFIG_OPTION_MAX_EVENTS, .numMaxEvents = 0)));
  OK(qnn->contextFree(context, detailed));
  OK(qnn->profileGetEvents(detailed, &ids, &count));
  CHECK(count == 0);
  OK(qnn->profileFree(bound));
}

static const QNN_SYSTEM_INTERFACE_VER_TYPE *load_system_library(void) {
  char path[4096];
  snprintf(path, sizeof path, "%.*s/libQnnSystem.so", (int)(strrchr(library_path, '/') - library_path), library_path);
  __typeof__(QnnSystemInterface_getProviders) *get_providers =
      dlsym(dlopen(path, RTLD_NOW), "QnnSystemInterface_getProviders");
  const QnnSystemInterface_t **providers;
  uint32_t count;
  CHECK(get_providers && !get_providers(&providers, &count) && count == 1);
  return &providers[0]->QNN_SYSTEM_INTERFACE_VER_NAME;
}

SCENARIO(context_binaries) {
  uint64_t size, written;
  relu_graph relu = new_relu("first", F32);
  if (!HAS(CONTEXT_SUPPORT_CACHING)) {
    GIVES(1000, qnn->contextGetBinarySize(context, &size));
    skip();
  }
  Qnn_GraphHandle_t graph = new_graph("second");
  Qnn_Tensor_t rows = created(graph, dynamic(tensor("rows", INPUT, F32, SHAPE(7, 4)), 0));
  Qnn_Tensor_t result = created(graph, dynamic(tensor("result", OUTPUT, F32, SHAPE(7, 4)), 0));
  OK(qnn->graphAddNode(graph, node("Relu", &rows, 1, &result, 1)));
  GIVES(5003, qnn->contextGetBinarySize(context, &size));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  OK(qnn->contextGetBinarySize(context, &size));
  char *binary = (char *)malloc(size + 1) + 1; /* not aligned */
  GIVES(5000, qnn->contextGetBinary(context, binary, size - 1, &written));
  OK(qnn->contextGetBinary(context, binary, size, &written));
  CHECK(written == size);
  OK(qnn->contextFree(context, NULL));

  const QNN_SYSTEM_INTERFACE_VER_TYPE *system = load_system_library();
  QnnSystemContext_Handle_t reader;
  const QnnSystemContext_BinaryInfo_t *info;
  OK(system->systemContextCreate(&reader));
  GIVES(30010, system->systemContextGetMetaData(reader, binary, size / 2, &info));
  GIVES(30001, system->systemContextGetMetaData(reader, NULL, size, &info));
  OK(system->systemContextGetMetaData(reader, binary, size, &info));

  Qnn_ContextHandle_t loaded, partial;
  GIVES(5000, qnn->contextCreateFromBinary(backend, NULL, NULL, NULL, size, &loaded, NULL));
  GIVES(5005, qnn->contextCreateFromBinary(backend, NULL, NULL, binary, size / 2, &loaded, NULL));
  OK(qnn->contextValidateBinary(backend, NULL, NULL, binary, size));
  OK(qnn->contextCreateFromBinary(backend, NULL, NULL, binary, size, &loaded, NULL));
#define ONLY(name) \
  CONFIG(QnnContext_Config_t, QNN_CONTEXT_CONFIG_ENABLE_GRAPHS, .enableGraphs = (const char *[]){name, NULL})
  GIVES(5010, qnn->contextCreateFromBinary(backend, NULL, ONLY("third"), binary, size, &partial, NULL));
  OK(qnn->contextCreateFromBinary(backend, NULL, ONLY("second"), binary, size, &partial, NULL));
  memset(binary, 0, size); /* neither the contexts nor the description may need it now */

  OK(qnn->graphRetrieve(loaded, "first", &graph));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  check_relu(graph, relu.x, relu.y); /* the ids outlive the saving */
  OK(qnn->graphRetrieve(partial, "first", &graph));
  GIVES(6035, qnn->graphExecute(graph, &relu.x, 1, &relu.y, 1, NULL, NULL));
  GIVES(1005, qnn->graphCreate(loaded, "third", NULL, &graph));
  GIVES(1005, qnn->contextGetBinarySize(loaded, &size));

  CHECK(info->contextBinaryInfoV1.numGraphs == 2);
  QnnSystemContext_GraphInfoV1_t second = info->contextBinaryInfoV1.graphs[1].graphInfoV1;
  CHECK(!strcmp(second.graphName, "second") && second.numGraphInputs == 1 && second.numGraphOutputs == 1);
  Qnn_Tensor_t x = second.graphInputs[0], y = second.graphOutputs[0];
  CHECK(!strcmp(x.v2.name, "rows") && x.v2.dimensions[0] == 7 && x.v2.isDynamicDimensions[0] &&
        !x.v2.isDynamicDimensions[1]);
  x.v2.dimensions = (uint32_t[]){1, 4}, y.v2.dimensions = (uint32_t[]){0, 4};
  OK(qnn->graphRetrieve(partial, "second", &graph));
  check_relu(graph, x, y);
  CHECK(y.v2.dimensions[0] == 1);
  OK(system->systemContextFree(reader));
  GIVES(30000, system->systemContextFree(reader));
}
