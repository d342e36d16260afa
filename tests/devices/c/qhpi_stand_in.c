/* A stand-in for the functions that Qualcomm's runtime offers an op package, and for its calls to one.
 *
 * run_node(LIBRARY, PROVIDER, OP, FILE) runs one node, and writes its output to stdout. FILE holds the number of
 * inputs, then a `header` and the data for each, then the output's header. It returns the line that failed, or 0. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "qhpi.h"

#define EXPORT __attribute__((visibility("default")))
#define CHECK(condition) \
  if (!(condition)) return __LINE__

enum { MOST = 8 };

typedef struct header {
  uint32_t type, bytes; /* The bytes are a multiple of 8. */
  qh_encoding encoding;
  uint32_t sizes[QH_RANK];
} header;

struct qh_tensor {
  const header *header;
  void *data;
};

struct qh_node {
  const char *name;
  uint32_t input_count;
  qh_edge inputs[MOST];
  qh_output output;
};

static qh_op *ops;
static uint32_t op_count, registrations, node_count;
static qh_node nodes[8 * MOST];

EXPORT uint32_t qhpi_register_ops_v1(uint32_t count, qh_op *given, const char *package) {
  if (!registrations++) ops = given, op_count = count;
  return (void)package, 0;
}

EXPORT qh_shape qhpi_tensor_shape(const qh_tensor *tensor) {
  const uint32_t *sizes = tensor->header->sizes;
  return (qh_shape){QH_RANK, {sizes[0], sizes[1], sizes[2], sizes[3]}};
}

EXPORT uint32_t qhpi_tensor_type(const qh_tensor *tensor) { return tensor->header->type; }
EXPORT void *qhpi_tensor_raw_data(const qh_tensor *tensor) { return tensor->data; }
EXPORT qh_encoding qhpi_tensor_quant_parameters(const qh_tensor *tensor) { return tensor->header->encoding; }
EXPORT const char *qhpi_op_name(const qh_node *node) { return node->name; }
EXPORT uint32_t qhpi_op_num_inputs(const qh_node *node) { return node->input_count; }
EXPORT uint32_t qhpi_op_num_outputs(const qh_node *node) { return (void)node, 1; }
EXPORT qh_edge qhpi_op_input(const qh_node *node, uint32_t index) { return node->inputs[index]; }
EXPORT qh_output qhpi_op_output(const qh_node *node, uint32_t index) { return (void)index, node->output; }

EXPORT const qh_node *qhpi_op_create(const qh_node *origin, const char *name, uint32_t input_count,
                                     const qh_edge *inputs, uint32_t output_count, const qh_output *outputs) {
  (void)origin, (void)output_count;
  qh_node *node = &nodes[node_count++];
  *node = (qh_node){name, input_count, {{0}}, *outputs};
  for (uint32_t i = 0; i < input_count; i++) node->inputs[i] = inputs[i];
  return node;
}

EXPORT qh_edge qhpi_op_slice(qh_edge whole, const qh_shape *start, const qh_shape *extent) {
  qh_output part = whole.node->output;
  part.shape = *extent;
  return (void)start, (qh_edge){qhpi_op_create(NULL, "slice", 1, &whole, 1, &part), 0};
}

static int same_text(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

/* The op must be one that tiles, and takes float32 by way of float16 if it has an early rewrite. */
static int check_callbacks(const qh_op *op, const qh_tensor *tensors, uint32_t input_count) {
  qh_edge inputs[MOST];
  for (uint32_t i = 0; i < input_count; i++) {
    const qh_output source = {QH_FLOAT32, {0}, qhpi_tensor_shape(&tensors[i])};
    inputs[i] = (qh_edge){qhpi_op_create(NULL, "input", 0, NULL, 1, &source), 0};
  }
  const qh_node *node = qhpi_op_create(NULL, op->name, input_count, inputs, 1, &inputs[0].node->output);
  const qh_shape start = {QH_RANK, {0}}, extent = {QH_RANK, {1, 1, 1, 2}};
  const qh_node *tile = op->make_tile(node, &start, &extent);
  CHECK(op->tile_limit(node).rank == QH_RANK && op->tile_limit(node).sizes[3] == 0);
  CHECK(tile->inputs[0].node->output.shape.sizes[3] == 2 && tile->inputs[1].node == inputs[1].node);
  CHECK(!op->rewrite_early || op->rewrite_early(node)->inputs[0].node->output.type == QH_FLOAT16);
  return 0;
}

EXPORT int run_node(char **words) {
  void *library = dlopen(words[0], RTLD_NOW);
  CHECK(library);
  const char *(*init)(void) = dlsym(library, "qhpi_init");
  uint64_t (*provider)(qh_package_table *) = dlsym(library, words[1]);
  qh_package_table table;
  const qh_package_info *info;
  CHECK(init && provider && init() && !provider(&table) && !table.init(NULL) && !table.get_info(&info));
  CHECK(same_text(init(), info->name) && registrations == 2);

  int file = open(words[3], O_RDONLY);
  char *at = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
  const uint32_t input_count = *(uint32_t *)at;
  qh_tensor tensors[MOST], *output = &tensors[input_count];
  const qh_tensor *inputs[MOST];
  at += 8;
  for (uint32_t i = 0; i <= input_count; i++) {
    tensors[i] = (qh_tensor){(header *)at, at + sizeof(header)};
    inputs[i] = &tensors[i];
    at += sizeof(header) + tensors[i].header->bytes;
  }
  output->data = mmap(NULL, output->header->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

  for (const qh_op *op = ops; op < ops + op_count; op++)
    for (const qh_kernel *kernel = op->kernels; kernel < op->kernels + op->kernel_count; kernel++) {
      if (!same_text(op->name, words[2]) || kernel->input_count != input_count) continue;
      if (kernel->inputs->type != QH_ANY_TYPE && kernel->inputs->type != inputs[0]->header->type) continue;
      CHECK(!kernel->function(NULL, 1, &output, input_count, inputs));
      CHECK(write(1, output->data, output->header->bytes) == (ssize_t)output->header->bytes);
      return check_callbacks(op, tensors, input_count);
    }
  return __LINE__;
}

#ifdef __hexagon__
/* On the DSP a package names no library, and finds these in its process. */
void *more_exports(const char *name) {
#define OFFER(function) \
  if (same_text(name, #function)) return function
  OFFER(qhpi_register_ops_v1);
  OFFER(qhpi_tensor_shape);
  OFFER(qhpi_tensor_type);
  OFFER(qhpi_tensor_raw_data);
  OFFER(qhpi_tensor_quant_parameters);
  OFFER(qhpi_op_name);
  OFFER(qhpi_op_num_inputs);
  OFFER(qhpi_op_num_outputs);
  OFFER(qhpi_op_input);
  OFFER(qhpi_op_output);
  OFFER(qhpi_op_create);
  OFFER(qhpi_op_slice);
  return NULL;
}
#endif
