/* A C client of any QNN library, as a list of scenarios. client.c runs them and prints each verdict. */
#ifndef CLIENT_H
#define CLIENT_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qnn_htp.h"
#include "qnn_system.h"

extern const char *library_path, *package_path;
extern const QNN_INTERFACE_VER_TYPE *qnn;

/* Made afresh for each scenario. */
extern Qnn_BackendHandle_t backend;
extern Qnn_ContextHandle_t context;
extern char logged[4096]; /* the latest message */

void enrol(const char *name, void (*scenario)(void));
_Noreturn void give_up(const char *file, int line, const char *what, uint64_t code);
_Noreturn void skip(void);

#define SCENARIO(name)                                                                \
  static void name(void);                                                             \
  __attribute__((constructor)) static void enrol_##name(void) { enrol(#name, name); } \
  static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition, 0))
#define GIVES(expected, call)                                           \
  do {                                                                  \
    uint64_t code_ = QNN_GET_ERROR_CODE(call);                          \
    if (code_ != (expected)) give_up(__FILE__, __LINE__, #call, code_); \
  } while (0)
#define OK(call) GIVES(QNN_SUCCESS, call)
#define HAS(key) (qnn->propertyHasCapability(QNN_PROPERTY_##key) == QNN_PROPERTY_SUPPORTED)

#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define SHAPE(...) LIST(uint32_t, __VA_ARGS__)
#define TENSORS(...) LIST(Qnn_Tensor_t, __VA_ARGS__)
#define CONFIG(type, ...) ((const type *[]){&(type){__VA_ARGS__}, NULL})
#define SAME(array, ...) (!memcmp(array, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__})))

enum { INPUT = QNN_TENSOR_TYPE_APP_WRITE, OUTPUT, INNER = QNN_TENSOR_TYPE_NATIVE, CONSTANT };
#define F32 QNN_DATATYPE_FLOAT_32
#define I32 QNN_DATATYPE_INT_32

/* Of version 2, with a dimensions array of its own. */
Qnn_Tensor_t tensor(const char *name, int type, Qnn_DataType_t data_type, const uint32_t *shape, size_t rank);
Qnn_Tensor_t dynamic(Qnn_Tensor_t tensor, uint32_t axis);
Qnn_Tensor_t holding(Qnn_Tensor_t tensor, void *data, size_t size);
#define HOLDING(tensor, array) holding(tensor, array, sizeof(array))
Qnn_Tensor_t created(Qnn_GraphHandle_t graph, Qnn_Tensor_t tensor);

Qnn_Param_t number(const char *name, uint32_t value);
/* Named after its first output. It points to the arrays given. */
Qnn_OpConfig_t node(const char *type, Qnn_Tensor_t *inputs, size_t input_count, Qnn_Tensor_t *outputs,
                    size_t output_count);
Qnn_OpConfig_t with_params(Qnn_OpConfig_t node, Qnn_Param_t *params, size_t count);
#define PARAMS(...) LIST(Qnn_Param_t, __VA_ARGS__)

Qnn_GraphHandle_t new_graph(const char *name);

/* y = Relu(x), finalized, on four elements. */
typedef struct {
  Qnn_GraphHandle_t graph;
  Qnn_Tensor_t x, y;
} relu_graph;
relu_graph new_relu(const char *name, Qnn_DataType_t data_type);
void check_relu(Qnn_GraphHandle_t graph, Qnn_Tensor_t x, Qnn_Tensor_t y);

bool message_has(Qnn_ErrorHandle_t error, const char *words);
const QNN_INTERFACE_VER_TYPE *load_table(void *library);

#endif
