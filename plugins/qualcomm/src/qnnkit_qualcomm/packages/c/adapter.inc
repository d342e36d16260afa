/* The adapter from QHPI to qnnkit_kernel.h. A package's generated table includes this, and binds it to each kernel.
 *
 * QHPI loses what a qk_kernel is promised: ranks, the parameters' names and defaults, and some element types. So a node
 * has its inputs and then one more tensor, in one of two forms. qnnkit writes the packed form, in which that tensor
 * holds all of it. People write the plain form for other runtimes, in which it is a list of the parameters. */
#include <stdbool.h>

#include "qhpi.h"
#include "qnnkit_half.h"
#include "qnnkit_kernel.h"

#define QA_COUNT(array) (uint32_t)(sizeof(array) / sizeof *(array))
#define QA_MOST_TENSORS (QA_MOST_INPUTS + QA_MOST_OUTPUTS)

static void qa_run_tasks(const qk_call *call, size_t count, qk_task *task, void *context) {
  (void)call;
  _Alignas(128) char scratch[QK_SCRATCH_BYTES]; /* The library spreads tiles over its threads, so one is enough here. */
  for (size_t index = 0; index < count; index++) task(context, index, scratch);
}

static qk_call qa_empty_call(const qk_tensor *tensors, uint32_t input_count, uint32_t output_count) {
  return (qk_call){.version = QK_KERNEL_VERSION,
                   .threads = 1,
                   .inputs = tensors,
                   .input_count = input_count,
                   .outputs = tensors + input_count,
                   .output_count = output_count,
                   .parallel = qa_run_tasks};
}

/* A tensor, or a tile of it, at its true rank. Beyond rank 4 its leading axes arrive merged, and `shape` has their
 * sizes; a tile that has only a part of them keeps them merged. */
static qk_tensor qa_view(const qh_tensor *tensor, uint32_t dtype, uint32_t rank, const int32_t *shape) {
  qh_shape flat = qhpi_tensor_shape(tensor);
  if (dtype == QK_INT64 || dtype == QK_UINT64 || dtype == QK_FLOAT64) flat.sizes[QH_RANK - 1] /= 2; /* Sent as pairs. */
  qk_tensor view = {.data = qhpi_tensor_raw_data(tensor), .count = 1, .dtype = dtype, .rank = rank};
  for (uint32_t axis = 0; axis < QH_RANK; axis++) view.count *= flat.sizes[axis];
  for (uint32_t axis = 0; axis < rank; axis++)
    view.shape[axis] = rank - axis > QH_RANK ? 1 : flat.sizes[QH_RANK - (rank - axis)];
  size_t merged = 1;
  for (uint32_t axis = 0; rank > QH_RANK && axis <= rank - QH_RANK; axis++) merged *= (size_t)shape[axis];
  for (uint32_t axis = 0; rank > QH_RANK && axis <= rank - QH_RANK && merged == flat.sizes[0]; axis++)
    view.shape[axis] = (size_t)shape[axis];
  return view;
}

static size_t qa_count_of(const qh_tensor *tensor) { return qa_view(tensor, 0, 0, NULL).count; }

/* The packed form's last input, which calls.py writes. Vendors' context binaries hold it, so it must not change. */
typedef struct qa_packed {
  uint32_t int_count, float_count, encoding_floats, unused;
  int64_t ints[]; /* Then the floats, the encodings, and a qa_operand for each input and output. */
} qa_packed;

typedef struct qa_operand {
  uint32_t dtype, rank;
  int32_t shape[QK_MAX_RANK];
} qa_operand;

static uint32_t qa_call_packed(qk_kernel *kernel, uint32_t output_count, qh_tensor **outputs, uint32_t input_count,
                               const qh_tensor *const *inputs) {
  const qh_tensor *last = inputs[--input_count];
  const qa_packed *packed = qhpi_tensor_raw_data(last);
  const uint64_t bytes = 4 * (uint64_t)qa_count_of(last), count = input_count + output_count;
  if (bytes < sizeof *packed || (uintptr_t)packed % _Alignof(qa_packed) ||
      bytes != sizeof *packed + 8 * (uint64_t)packed->int_count + 4 * (uint64_t)packed->float_count +
                   4 * (uint64_t)packed->encoding_floats + count * sizeof(qa_operand))
    return QK_INVALID;

  qk_tensor tensors[QA_MOST_TENSORS];
  qk_call call = qa_empty_call(tensors, input_count, output_count);
  call.ints = packed->ints, call.int_count = packed->int_count;
  call.floats = (const float *)(call.ints + call.int_count), call.float_count = packed->float_count;
  call.encodings = call.floats + call.float_count, call.encoding_floats = packed->encoding_floats;
  const qa_operand *operand = (const qa_operand *)(call.encodings + call.encoding_floats);
  for (uint32_t i = 0; i < count; i++, operand++) {
    if (operand->rank > QK_MAX_RANK) return QK_INVALID;
    tensors[i] = (qk_tensor){.dtype = QK_ABSENT};
    if (operand->dtype != QK_ABSENT)
      tensors[i] = qa_view(i < input_count ? inputs[i] : outputs[i - input_count], operand->dtype, operand->rank,
                           operand->shape);
  }
  return (uint32_t)kernel(&call);
}

/* An op in the plain form. Its list holds the parameters and, if `needs_ranks`, the rank of each input and output. */
typedef struct qa_plain_op {
  uint32_t input_count;
  const char *kinds;     /* For each entry: 'f' a float, 'i' an integer, 'a' an axis. */
  const double *defaults; /* For a node with no list. */
  bool needs_ranks;
} qa_plain_op;

static uint32_t qa_dtype_of(const qh_tensor *tensor) {
  static const uint32_t dtypes[] = {[QH_UINT8] = QK_UINT8, [QH_UINT16] = QK_UINT16,  [QH_FLOAT32] = QK_FLOAT32,
                                    [QH_INT32] = QK_INT32, [QH_FLOAT16] = QK_FLOAT16};
  const uint32_t type = qhpi_tensor_type(tensor);
  return type < QA_COUNT(dtypes) ? dtypes[type] : QK_ABSENT;
}

static double qa_entry(const qh_tensor *list, size_t index) {
  const void *data = qhpi_tensor_raw_data(list);
  return qa_dtype_of(list) == QK_INT32 ? (double)((const int32_t *)data)[index] : ((const float *)data)[index];
}

static uint32_t qa_call_plain(qk_kernel *kernel, const qa_plain_op *op, uint32_t output_count,
                                     qh_tensor **outputs, uint32_t input_count, const qh_tensor *const *inputs) {
  const qh_tensor *list = input_count > op->input_count ? inputs[op->input_count] : NULL;
  const uint32_t count = op->input_count + output_count;
  size_t parameters = 0;
  while (op->kinds[parameters]) parameters++;
  if (list && ((qa_dtype_of(list) != QK_INT32 && qa_dtype_of(list) != QK_FLOAT32) ||
               qa_count_of(list) != parameters + (op->needs_ranks ? count : 0)))
    return QK_INVALID;

  qk_tensor tensors[QA_MOST_TENSORS];
  float encodings[QA_MOST_TENSORS * 4], floats[QA_MOST_PARAMETERS];
  int64_t ints[QA_MOST_PARAMETERS];
  qk_call call = qa_empty_call(tensors, op->input_count, output_count);
  call.ints = ints, call.floats = floats, call.encodings = encodings;
  for (uint32_t i = 0; i < count; i++) {
    const qh_tensor *tensor = i < op->input_count ? inputs[i] : outputs[i - op->input_count];
    const double rank = op->needs_ranks ? qa_entry(list, parameters + i) : QH_RANK;
    if (!(rank >= 0 && rank <= QH_RANK) || qa_dtype_of(tensor) == QK_ABSENT) return QK_INVALID;
    tensors[i] = qa_view(tensor, qa_dtype_of(tensor), (uint32_t)rank, NULL);
    for (uint32_t axis = 0; axis < QH_RANK - tensors[i].rank; axis++)
      if (qhpi_tensor_shape(tensor).sizes[axis] != 1) return QK_INVALID;
    const bool is_fixed = tensors[i].dtype == QK_UINT8 || tensors[i].dtype == QK_UINT16;
    const qh_encoding encoding = is_fixed ? qhpi_tensor_quant_parameters(tensor) : (qh_encoding){0};
    const float packed[] = {is_fixed, 0, encoding.scale, (float)-encoding.zero};
    for (size_t j = 0; j < (is_fixed ? 4u : 2u); j++) encodings[call.encoding_floats++] = packed[j];
  }
  for (size_t i = 0; i < parameters; i++) {
    const double value = list ? qa_entry(list, i) : op->defaults[i];
    if (op->kinds[i] == 'f') floats[call.float_count++] = (float)value;
    else if (!(__builtin_fabs(value) <= INT32_MAX) || (int32_t)value != value) return QK_INVALID;
    else ints[call.int_count++] = (int32_t)value + (op->kinds[i] == 'a' && value < 0 ? (int32_t)tensors[0].rank : 0);
  }
  return (uint32_t)kernel(&call);
}

/* Turns unsigned integers with half of their range added into two's complement, and back. */
static qk_status qa_flip_sign(const qk_call *call) {
  const void *x = call->inputs->data;
  void *y = call->outputs->data;
  for (size_t i = 0; i < call->inputs->count; i++)
    if (call->inputs->dtype == QK_UINT8) ((uint8_t *)y)[i] = ((const uint8_t *)x)[i] ^ 0x80;
    else ((uint16_t *)y)[i] = ((const uint16_t *)x)[i] ^ 0x8000;
  return QK_OK;
}

static qh_output qa_source_of(qh_edge edge) { return qhpi_op_output(edge.node, edge.output); }

/* The library casts for no op of a package. It cancels the casts that meet between two such nodes. */
static const qh_node *qa_in_float16(const qh_node *node, uint32_t data_inputs) {
  qh_edge inputs[QA_MOST_INPUTS + 1];
  const uint32_t count = qhpi_op_num_inputs(node);
  const qh_output wide = qhpi_op_output(node, 0);
  if (!count || count > QA_COUNT(inputs) || qhpi_op_num_outputs(node) != 1 ||
      qa_source_of(qhpi_op_input(node, 0)).type != QH_FLOAT32)
    return node;
  for (uint32_t i = 0; i < count; i++) {
    const qh_edge given = inputs[i] = qhpi_op_input(node, i);
    qh_output narrow = qa_source_of(given);
    if (i >= data_inputs || narrow.type != QH_FLOAT32) continue;
    narrow.type = QH_FLOAT16;
    inputs[i] = (qh_edge){qhpi_op_create(node, "q::QNN_Cast", 1, &given, 1, &narrow), 0};
  }
  qh_output narrow = wide;
  if (wide.type == QH_FLOAT32) narrow.type = QH_FLOAT16;
  const qh_edge result = {qhpi_op_create(node, qhpi_op_name(node), count, inputs, 1, &narrow), 0};
  return wide.type == QH_FLOAT32 ? qhpi_op_create(node, "q::QNN_Cast", 1, &result, 1, &wide) : result.node;
}

/* An op's `Tiling`. `inputs` has a bit for each that is cut with the output, and `extra` counts the node's inputs that
 * are not the op's. */
typedef struct qa_tiling {
  uint32_t inputs, whole_axes;
} qa_tiling;

static bool qa_is_cut(qa_tiling tiling, const qh_node *node, uint32_t index, uint32_t extra) {
  return index + extra < qhpi_op_num_inputs(node) && tiling.inputs >> index & 1;
}

static qh_shape qa_tile_limit(qa_tiling tiling, uint32_t extra, const qh_node *node) {
  const qh_shape whole = qhpi_op_output(node, 0).shape;
  qh_shape limit = {.rank = whole.rank};
  for (uint32_t axis = 0; axis < whole.rank; axis++) {
    bool divides = whole.rank == QH_RANK && axis + tiling.whole_axes < QH_RANK;
    for (uint32_t i = 0; i < QA_MOST_INPUTS; i++) {
      const uint32_t size = qa_is_cut(tiling, node, i, extra) ? qa_source_of(qhpi_op_input(node, i)).shape.sizes[axis] : 1;
      divides &= size == 1 || size == whole.sizes[axis];
    }
    limit.sizes[axis] = divides ? 0 : QH_WHOLE_AXIS;
  }
  return limit;
}

/* It is also called for tiles that are only being considered. */
static const qh_node *qa_make_tile(qa_tiling tiling, uint32_t extra, const qh_node *node, const qh_shape *start,
                                          const qh_shape *extent) {
  qh_edge inputs[QA_MOST_INPUTS + 1];
  const uint32_t count = qhpi_op_num_inputs(node);
  qh_output tile = qhpi_op_output(node, 0);
  if (count > QA_COUNT(inputs)) return node;
  for (uint32_t i = 0; i < count; i++) {
    inputs[i] = qhpi_op_input(node, i);
    if (!qa_is_cut(tiling, node, i, extra)) continue;
    qh_shape from = *start, sizes = qa_source_of(inputs[i]).shape;
    bool is_part = false;
    for (uint32_t axis = 0; axis < sizes.rank; axis++) {
      const bool is_cut = sizes.sizes[axis] > 1 && extent->sizes[axis] < tile.shape.sizes[axis];
      if (is_cut) sizes.sizes[axis] = extent->sizes[axis];
      else from.sizes[axis] = 0;
      is_part |= is_cut;
    }
    if (is_part) inputs[i] = qhpi_op_slice(inputs[i], &from, &sizes);
  }
  tile.shape = *extent;
  return qhpi_op_create(node, qhpi_op_name(node), count, inputs, 1, &tile);
}

static uint64_t qa_init(void *infrastructure) { return (void)infrastructure, 0; }
static uint64_t qa_terminate(void) { return 0; }
static uint64_t qa_validate(qh_op_config config) { return (void)config, 0; } /* Finalizing checks the signatures. */

static uint64_t qa_get_info(const qh_package_info **info) {
  static const char *const names[] = {QA_OP_NAMES};
  static const qh_package_info about = {
      .name = QA_PACKAGE, .op_names = names, .op_count = QA_COUNT(names), .sdk_build = ""};
  *info = &about;
  return 0;
}

QK_EXPORT uint64_t QA_PROVIDER(qh_package_table *table) {
  *table = (qh_package_table){1, 4, 0, qa_init, qa_terminate, qa_get_info, qa_validate, {0}};
  return 0;
}

/* qhpi_init is called on every registration. When its last backend is freed, the library forgets how to load kernels
 * from a binary, so they are given each time. It keeps the callbacks, and logs an error for any that it gets twice. */
static const char *qa_register(uint32_t count, qh_op *ops, qh_op *kernels_only) {
  static bool has_callbacks;
  for (uint32_t i = 0; i < count; i++)
    kernels_only[i] = (qh_op){.name = ops[i].name, .kernel_count = ops[i].kernel_count, .kernels = ops[i].kernels};
  qhpi_register_ops_v1(count, has_callbacks ? kernels_only : ops, QA_PACKAGE);
  has_callbacks = true;
  return QA_PACKAGE;
}
