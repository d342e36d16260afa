#include "harness.h"

#include <glob.h>
#include <math.h>
#include <string.h>

#include "graph.h"

_Thread_local size_t failing_allocation;

void *__real_qk_allocate(size_t bytes);
void *__wrap_qk_allocate(size_t bytes) {
  bool fails = failing_allocation && --failing_allocation == 0;
  return fails || bytes > LARGEST_BLOCK ? NULL : __real_qk_allocate(bytes);
}

/* No path that a fuzzer made up is ever loaded. */
void *__wrap_dlopen(const char *path, int flags) { return (void)flags, (void)!strlen(path), NULL; }
const char *__wrap_dlerror(void) { return "these tests load no libraries"; }

size_t isa_count(void) {
  size_t count = 0;
  while (qk_isa_name(count)) count++;
  return count;
}

seeds read_seeds(const char *folder) {
  char pattern[4096];
  glob_t found;
  REQUIRE(folder && snprintf(pattern, sizeof pattern, "%s/*", folder) > 0 && glob(pattern, 0, NULL, &found) == 0);
  seeds all = {.count = found.gl_pathc};
  REQUIRE(all.count <= MOST_SEEDS);
  for (size_t i = 0; i < all.count; i++) {
    FILE *file = fopen(found.gl_pathv[i], "rb");
    REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
    const size_t size = (size_t)ftell(file);
    void *data = malloc(size);
    rewind(file);
    REQUIRE(fread(data, 1, size, file) == size && fclose(file) == 0);
    all.files[i] = (qk_bytes){data, size};
    REQUIRE(qk_binary_open(data, size, false, &all.binaries[i]) == QK_OK);
  }
  globfree(&found);
  return all;
}

static size_t bytes_of(const qk_tensor *tensor) { return tensor->count * qk_element_size(tensor->dtype); }

/* One draw serves all the dynamic axes, or all that have one name, or one axis. The first ways suit more graphs. */
static size_t choose_sizes(const qk_stored_graph *stored, uint64_t *random, size_t *sizes) {
  enum { UNBOUNDED = 70 };
  const uint64_t shared = draw(random), way = draw_below(random, 4);
  size_t count = 0;
  for (const qk_port *port = stored->ports; port < stored->ports + stored->input_count; port++) {
    for (size_t axis = 0; axis < port->rank; axis++) {
      const char *name = port->size_names[axis];
      const size_t most = port->shape[axis] < 0 ? UNBOUNDED : (size_t)port->shape[axis];
      uint64_t own = way < 2 || !name ? shared : way == 2 ? shared + qk_checksum(name, strlen(name)) : draw(random);
      sizes[count++] = !name ? most : way == 0 ? most - qk_min(most, shared % 3) : draw_below(&own, most + 1);
    }
  }
  return count;
}

static void fill(const qk_tensor *tensor, void *data, uint64_t *random) {
  enum { ZEROS, TAME, SIGNED, EDGES, BITS, STYLES, PERIOD = 251 };
  static const float reals[] = {0,        -0.0f,   1,       -1,    0.5f,   6e-8f,    1e-45f,    65504, 0x1p31f,
                                -0x1p31f, 0x1p63f, 0x1p64f, 3e38f, -3e38f, INFINITY, -INFINITY, NAN};
  static const int64_t integers[] = {
      0, 1, -1, 2, INT8_MIN, INT16_MIN, INT32_MIN, INT32_MAX, UINT32_MAX, INT64_C(1) << 32, INT64_MIN, INT64_MAX};
  /* Integers are often indices, and a wild one ends the run before it has tried much. */
  const size_t style = draw_below(random, qk_is_integer(tensor->dtype) && draw_below(random, 2) ? SIGNED : STYLES);
  const size_t size = qk_element_size(tensor->dtype);
  for (size_t i = 0; i < qk_min(tensor->count, PERIOD); i++) {
    int64_t bits = style == BITS    ? (int64_t)draw(random)
                   : style == EDGES ? DRAW_FROM(random, integers)
                   : style <= TAME  ? (int64_t)draw_below(random, 1 + style)
                                    : (int64_t)draw_below(random, 17) - 8;
    float real = style == EDGES ? DRAW_FROM(random, reals) : (float)bits + (float)draw_below(random, 8) / 8;
    if (style != BITS && tensor->dtype == QK_FLOAT16) bits = qk_half_from_float(real);
    if (style != BITS && tensor->dtype == QK_FLOAT32) bits = qk_bits_of_float(real);
    qk_set_integer(data, tensor->dtype, (ptrdiff_t)i, bits);
  }
  for (size_t done = PERIOD * size; done < bytes_of(tensor); done *= 2)
    memcpy((char *)data + done, data, qk_min(done, bytes_of(tensor) - done));
}

/* A small file may describe hours of honest work, which a fuzzer cannot wait for. */
static bool is_laborious(qk_kernel *kernel, const qk_call *call) {
  enum { MOST_ELEMENTS = 1 << 18, MOST_SAMPLES = 64 };
  for (size_t i = 0; i < call->input_count + call->output_count; i++)
    if (call->inputs[i].count > MOST_ELEMENTS) return true;
  return kernel == qk_regions && call->int_count > 4 &&
         (call->ints[2] > MOST_SAMPLES || call->ints[3] > MOST_SAMPLES || call->ints[4] > MOST_SAMPLES * MOST_SAMPLES);
}

static _Thread_local struct {
  const qk_graph *graph;
  qk_kernel **kernels;
  manner manner;
} current;

static qk_status run_step(const qk_call *call) {
  qk_kernel *kernel = current.kernels[current.graph->position];
  if (is_laborious(kernel, call)) return QK_FAILED;
  if (current.manner != ISOLATED) return kernel(call);
  qk_tensor *tensors = (qk_tensor *)call->inputs; /* The outputs follow them. */
  const size_t count = call->input_count + call->output_count;
  void **homes = calloc(count, sizeof *homes);
  for (size_t i = 0; i < count; i++) {
    if (tensors[i].dtype == QK_ABSENT) continue;
    homes[i] = tensors[i].data;
    tensors[i].data = memcpy(malloc(bytes_of(&tensors[i])), homes[i], bytes_of(&tensors[i]));
  }
  qk_status status = kernel(call);
  for (size_t i = 0; i < count; i++) {
    if (!homes[i]) continue;
    if (i < call->input_count) REQUIRE(memcmp(homes[i], tensors[i].data, bytes_of(&tensors[i])) == 0);
    else memcpy(homes[i], tensors[i].data, bytes_of(&tensors[i]));
    free(tensors[i].data);
    tensors[i].data = homes[i];
  }
  free(homes);
  return status;
}

/* Puts run_step in every kernel's place, for this run only: binding must see the true ones. */
static qk_status run_watched(qk_graph *graph, void *const *buffers, manner how) {
  qk_plan_step *steps = graph->plan.steps;
  current.graph = graph, current.manner = how;
  current.kernels = calloc(graph->plan.step_count, sizeof *current.kernels);
  for (size_t i = 0; i < graph->plan.step_count; i++) current.kernels[i] = steps[i].kernel, steps[i].kernel = run_step;
  const int32_t attention = how == PAUSING;
  qk_status status = qk_graph_run(graph, buffers, &(qk_run_options){.attention = &attention});
  while (status == QK_PAUSED) status = qk_graph_resume(graph, QK_OK, &(qk_run_options){.time_slice_ns = 1});
  for (size_t i = 0; i < graph->plan.step_count; i++) steps[i].kernel = current.kernels[i];
  free(current.kernels);
  return status;
}

static void note(outcome *result, uint64_t word) { result->digest = draw(&result->digest) ^ word; }

static qk_status run_once(qk_graph *graph, manner how, uint64_t *random, outcome *result) {
  const size_t inputs = graph->plan.input_count, ports = qk_first_constant(&graph->plan);
  size_t total = 0;
  for (size_t i = 0; i < ports; i++)
    if ((total += graph->memories[i].capacity) > LARGEST_BLOCK) return QK_NO_MEMORY;
  void **buffers = calloc(ports, sizeof *buffers);
  for (size_t i = 0; i < ports; i++) buffers[i] = malloc(graph->memories[i].capacity);
  for (size_t i = 0; i < inputs; i++) fill(&graph->tensors[i], buffers[i], random);
  qk_status status = run_watched(graph, buffers, how);
  for (size_t i = inputs; i < ports && (status == QK_OK || status == QK_NOT_PRODUCED); i++)
    if (qk_graph_produced(graph, i - inputs))
      note(result, qk_checksum(buffers[i], bytes_of(qk_graph_output(graph, i - inputs))));
  for (size_t i = 0; i < ports; i++) free(buffers[i]);
  free(buffers);
  return status;
}

outcome run_trial(const qk_stored_graph *stored, trial how) {
  outcome result = {0};
  qk_graph *graph;
  qk_status status = qk_graph_load(stored, &(qk_load_options){.pool = how.pool, .isa = how.isa}, &graph, NULL);
  if (status != QK_OK) return (outcome){.statuses = UINT64_C(1) << status};
  size_t *sizes = calloc(stored->input_count, QK_MAX_RANK * sizeof *sizes);
  for (size_t run = 0; run < how.runs; run++) {
    if (status != QK_OK || run == 0 || draw_below(&how.seed, 3))
      status = qk_graph_bind(graph, sizes, choose_sizes(stored, &how.seed, sizes));
    if (status == QK_OK) status = run_once(graph, how.manner, &how.seed, &result);
    note(&result, (uint64_t)status);
    result.statuses |= UINT64_C(1) << status;
  }
  free(sizes);
  qk_graph_close(graph);
  return result;
}
