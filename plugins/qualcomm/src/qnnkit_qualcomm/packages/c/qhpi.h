/* The binary interface that an op package meets in Qualcomm's HTP library: QNN's op package table, and QHPI.
 *
 * Only the linked names, qhpi_*, are Qualcomm's. The layouts were measured through the public calls on x86-64, and are
 * inferred for Hexagon. No member is an enum, since those are short there. */
#ifndef QNNKIT_QHPI_H
#define QNNKIT_QHPI_H

#include <stddef.h>
#include <stdint.h>

typedef struct qh_package_info {
  const char *name;
  const char *const *op_names;
  const void *op_details;
  uint32_t op_count;
  const void *optimizations;
  uint32_t optimization_count;
  const char *sdk_build;
  const uint32_t *sdk_versions;
  const void *details, *opset;
  size_t reserved[12];
} qh_package_info;

/* Qnn_OpConfig_t, which is passed by value. */
typedef struct qh_op_config {
  uint32_t version;
  const char *name, *package, *type;
  uint32_t param_count;
  const void *params;
  uint32_t input_count;
  const void *inputs;
  uint32_t output_count;
  const void *outputs;
} qh_op_config;

/* What the symbol given to backendRegisterOpPackage fills in. Each function returns a QNN error handle. */
typedef struct qh_package_table {
  uint32_t major, minor, patch;
  uint64_t (*init)(void *infrastructure);
  uint64_t (*terminate)(void);
  uint64_t (*get_info)(const qh_package_info **info);
  uint64_t (*validate)(qh_op_config config);
  void *optional[5];
} qh_package_table;

/* Signed 8- and 16-bit tensors arrive as unsigned, with half of their range added. */
enum { QH_UINT8 = 1, QH_UINT16 = 2, QH_FLOAT32 = 4, QH_INT32 = 5, QH_FLOAT16 = 8, QH_ANY_TYPE = 0xF0 };
enum { QH_FLAT4 = 2, QH_DIRECT = 0, QH_ANY_MEMORY = 2, QH_HVX = 2 };
enum { QH_RANK = 4 }; /* Of every flat tensor: a lower rank gets leading ones. */
#define QH_WHOLE_AXIS UINT32_MAX

typedef struct qh_tensor qh_tensor;
typedef struct qh_run qh_run;
typedef struct qh_node qh_node;

typedef struct qh_shape {
  uint32_t rank, sizes[8];
} qh_shape;

typedef struct qh_encoding {
  int32_t zero; /* Minus QNN's offset. */
  float scale;
} qh_encoding;

typedef struct qh_edge {
  const qh_node *node;
  uint32_t output;
} qh_edge;

typedef struct qh_output {
  uint32_t type;
  qh_encoding encoding;
  qh_shape shape;
} qh_output;

typedef struct qh_signature {
  uint32_t type, layout;
  uint8_t storage, placement;
} qh_signature;

/* A node's parameters follow its inputs, as tensors. Anything but 0 fails the run. */
typedef uint32_t qh_function(qh_run *run, uint32_t output_count, qh_tensor **outputs, uint32_t input_count,
                             const qh_tensor *const *inputs);

typedef struct qh_kernel {
  const char *name; /* Unique in the process. A context binary stores it. */
  qh_function *function;
  uint32_t flags;
  uint32_t input_count;
  const qh_signature *inputs;
  uint32_t output_count;
  const qh_signature *outputs;
  void *cost; /* Its arguments differ between releases, and it chooses nothing. */
  uint32_t sync_bytes, precomputed_bytes;
  void *precompute, *function_with_precomputed, *accepts, *reserved[4];
} qh_kernel;

typedef struct qh_op {
  const char *name;
  uint32_t kernel_count;
  qh_kernel *kernels; /* The first that fits is chosen. */
  const qh_node *(*rewrite_early)(const qh_node *node);
  qh_shape (*tile_limit)(const qh_node *node);
  void *tile_adjust;
  uint32_t tiled_output;
  const qh_node *(*make_tile)(const qh_node *node, const qh_shape *start, const qh_shape *extent);
  void *rewrite_late, *reserved[4];
} qh_op;

/* The library keeps pointers into the tables for the life of the process. */
uint32_t qhpi_register_ops_v1(uint32_t count, qh_op *ops, const char *package);

qh_shape qhpi_tensor_shape(const qh_tensor *tensor);
uint32_t qhpi_tensor_type(const qh_tensor *tensor);
void *qhpi_tensor_raw_data(const qh_tensor *tensor);
qh_encoding qhpi_tensor_quant_parameters(const qh_tensor *tensor);

const char *qhpi_op_name(const qh_node *node);
uint32_t qhpi_op_num_inputs(const qh_node *node);
uint32_t qhpi_op_num_outputs(const qh_node *node);
qh_edge qhpi_op_input(const qh_node *node, uint32_t index);
qh_output qhpi_op_output(const qh_node *node, uint32_t index);
qh_edge qhpi_op_slice(qh_edge whole, const qh_shape *start, const qh_shape *extent);
const qh_node *qhpi_op_create(const qh_node *origin, const char *name, uint32_t input_count, const qh_edge *inputs,
                              uint32_t output_count, const qh_output *outputs);

#define QH_ASSERT_SIZE(type, wide, narrow) _Static_assert(sizeof(type) == (sizeof(void *) == 8 ? wide : narrow), #type)
QH_ASSERT_SIZE(qh_package_info, 176, 88);
QH_ASSERT_SIZE(qh_package_table, 88, 48);
QH_ASSERT_SIZE(qh_signature, 12, 12);
QH_ASSERT_SIZE(qh_output, 48, 48);
QH_ASSERT_SIZE(qh_kernel, 120, 68);
QH_ASSERT_SIZE(qh_op, 104, 52);

#endif
