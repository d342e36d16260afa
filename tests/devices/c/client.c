/* An app that uses an execute-only library: client LIBRARY RELU_LIBRARY APK
 * The APK holds, from byte 4 to its end, a binary of the graphs "clamp" and "endless". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "qnn_system.h"
#include "qnnkit_execute.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define GIVES(code, call) CHECK(QNN_GET_ERROR_CODE(call) == (code))
#define OK(call) GIVES(QNN_SUCCESS, call)

enum { OFFSET = 4 };

static const QNN_INTERFACE_VER_TYPE *qnn;
static Qnn_BackendHandle_t backend;
static Qnn_ContextHandle_t context;
static const QnnSystemContext_GraphInfo_t *graphs;

static Qnn_Tensor_t holding(const Qnn_Tensor_t *declared, uint32_t *shape, void *data, size_t size) {
  Qnn_Tensor_t tensor = *declared;
  if (shape) tensor.v2.dimensions = shape;
  tensor.v2.clientBuf = (Qnn_ClientBuffer_t){data, (uint32_t)size};
  return tensor;
}

static void describe(void *library, const void *binary, size_t size) {
  __typeof__(QnnSystemInterface_getProviders) *get_providers = dlsym(library, "QnnSystemInterface_getProviders");
  const QnnSystemInterface_t **providers;
  uint32_t count;
  OK(get_providers(&providers, &count));
  QnnSystemContext_Handle_t handle;
  const QnnSystemContext_BinaryInfo_t *info;
  OK(providers[0]->QNN_SYSTEM_INTERFACE_VER_NAME.systemContextCreate(&handle));
  OK(providers[0]->QNN_SYSTEM_INTERFACE_VER_NAME.systemContextGetMetaData(handle, binary, size, &info));
  CHECK(info->contextBinaryInfoV1.numGraphs == 2);
  graphs = info->contextBinaryInfoV1.graphs;
  const Qnn_TensorV2_t *x = &graphs[0].graphInfoV1.graphInputs->v2;
  CHECK(!memcmp(x->name, "x", 2) && x->rank == 1 && x->dimensions[0] == 4 && x->isDynamicDimensions[0]);
}

static void runs_on_buffers_and_registered_memory(void) {
  Qnn_GraphHandle_t graph;
  OK(qnn->graphRetrieve(context, "clamp", &graph));
  float input[] = {-1, 2.5f, 9}, output[4] = {0}, expected[] = {0, 2.5f, 6, 0};
  Qnn_Tensor_t x = holding(graphs[0].graphInfoV1.graphInputs, (uint32_t[]){3}, input, sizeof input);
  Qnn_Tensor_t y = holding(graphs[0].graphInfoV1.graphOutputs, (uint32_t[]){4}, output, 12);
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(y.v2.isProduced && y.v2.dimensions[0] == 3 && !memcmp(output, expected, sizeof output));
  y.v2.clientBuf.dataSize = 8;
  GIVES(QNN_GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE, qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));

  int descriptor = (int)syscall(SYS_memfd_create, "y", 0);
  CHECK(write(descriptor, (float[4]){7, 7, 7}, 16) == 16);
  Qnn_MemDescriptor_t place = {
      {1, (uint32_t[]){4}, NULL}, QNN_DATATYPE_FLOAT_32, QNN_MEM_TYPE_ION, .ionInfo = {descriptor}};
  OK(qnn->memRegister(context, &place, 1, &y.v2.memHandle));
  y.v2.memType = QNN_TENSORMEMTYPE_MEMHANDLE;
  OK(qnn->graphExecute(graph, &x, 1, &y, 1, NULL, NULL));
  CHECK(!memcmp(mmap(NULL, 16, PROT_READ, MAP_SHARED, descriptor, 0), expected, 12));
}

static void *trigger(void *signal) {
  while (qnn->signalTrigger(signal)) sched_yield();
  return NULL;
}

static void signals_stop_a_run(void) {
  enum { BYTES = 4 << 20 };
  Qnn_GraphHandle_t graph;
  OK(qnn->graphRetrieve(context, "endless", &graph));
  Qnn_Tensor_t x = holding(graphs[1].graphInfoV1.graphInputs, NULL, calloc(1, BYTES), BYTES);
  Qnn_Tensor_t y = holding(graphs[1].graphInfoV1.graphOutputs, NULL, calloc(1, BYTES), BYTES);
  QnnSignal_Config_t aborts = {QNN_SIGNAL_CONFIG_OPTION_ABORT, {0}},
                     expires = {QNN_SIGNAL_CONFIG_OPTION_TIMEOUT, .timeoutDurationUs = 1000};
  Qnn_SignalHandle_t signal;
  OK(qnn->signalCreate(backend, (const QnnSignal_Config_t *[]){&expires, NULL}, &signal));
  GIVES(QNN_GRAPH_ERROR_TIMED_OUT, qnn->graphExecute(graph, &x, 1, &y, 1, NULL, signal));
  OK(qnn->signalCreate(backend, (const QnnSignal_Config_t *[]){&aborts, NULL}, &signal));
  pthread_t other;
  CHECK(!pthread_create(&other, NULL, trigger, signal));
  GIVES(QNN_GRAPH_ERROR_ABORTED, qnn->graphExecute(graph, &x, 1, &y, 1, NULL, signal));
  pthread_join(other, NULL);
}

int main(int count, char **words) {
  void *library = count == 4 ? dlopen(words[1], RTLD_NOW) : NULL;
  CHECK(library);
  __typeof__(QnnInterface_getProviders) *get_providers = dlsym(library, "QnnInterface_getProviders");
  __typeof__(qnnkit_context_from_descriptor) *from_descriptor = dlsym(library, "qnnkit_context_from_descriptor");
  const QnnInterface_t **providers;
  OK(get_providers(&providers, &(uint32_t){0}));
  qnn = &providers[0]->QNN_INTERFACE_VER_NAME;
  OK(qnn->backendCreate(NULL, NULL, &backend));

  int apk = open(words[3], O_RDONLY);
  size_t size = (size_t)lseek(apk, 0, SEEK_END) - OFFSET;
  char *binary = (char *)mmap(NULL, size + OFFSET, PROT_READ, MAP_PRIVATE, apk, 0) + OFFSET;
  describe(library, binary, size);

  GIVES(QNN_CONTEXT_ERROR_CREATE_FROM_BINARY,
        qnn->contextCreateFromBinary(backend, NULL, NULL, binary, size - 1, &context, NULL));
  GIVES(QNN_BACKEND_ERROR_OP_PACKAGE_NOT_FOUND,
        qnn->contextCreateFromBinary(backend, NULL, NULL, binary, size, &context, NULL));
  GIVES(QNN_BACKEND_ERROR_OP_PACKAGE_NOT_FOUND, qnn->backendRegisterOpPackage(backend, "nothing.so", "ReluFp16", NULL));
  OK(qnn->backendRegisterOpPackage(backend, words[2], "ReluFp16", NULL));
  OK(qnn->contextCreateFromBinary(backend, NULL, NULL, binary, size, &context, NULL));
  munmap(binary - OFFSET, size + OFFSET);
  runs_on_buffers_and_registered_memory();
  OK(qnn->contextFree(context, NULL));

  GIVES(QNN_CONTEXT_ERROR_INVALID_ARGUMENT,
        from_descriptor(backend, NULL, NULL, apk, OFFSET, size + 1, &context, NULL));
  OK(from_descriptor(backend, NULL, NULL, apk, OFFSET, size, &context, NULL));
  close(apk);
  signals_stop_a_run();
  runs_on_buffers_and_registered_memory();
  OK(qnn->backendFree(backend));
  return 0;
}
