/* The one reader of context binaries. It trusts nothing in them. docs/file-format.md specifies the words. */
#include "plan.h"
#include "platform.h"
#include "qnnkit_binary.h"
#include "reader.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a file's words are read in place");

static const char MAGIC[] = "\x89qnnkit\n";

typedef struct header {
  char magic[8];
  uint64_t version;
  uint64_t checksum; /* Of the rest of the header, and the directory. */
  uint64_t file_bytes;
  uint64_t directory_words;
} header;

typedef struct allocation {
  _Alignas(QK_ALIGNMENT) struct allocation *next;
} allocation;

typedef struct loader {
  qk_binary binary; /* First, so that qk_binary_close finds the rest. */
  allocation *allocations;
  bool out_of_memory;
  qk_reader reader;
  size_t weight_count;
  qk_bytes *weights;
} loader;

/* Uninitialised memory that lasts as long as the binary. A failure ends the reading. */
static void *own(loader *self, size_t count, size_t element_size) {
  size_t bytes;
  bool fits = !__builtin_mul_overflow(count, element_size, &bytes) && bytes <= SIZE_MAX - sizeof(allocation);
  allocation *block = fits ? qk_allocate(sizeof *block + bytes) : NULL;
  self->out_of_memory |= !block;
  qk_expect(&self->reader, block != NULL);
  if (!block) return NULL;
  block->next = self->allocations;
  self->allocations = block;
  return block + 1;
}

/* Each item takes at least a word, which bounds what a short file can ask for. */
static size_t read_count(qk_reader *reader) { return qk_read_index(reader, reader->remaining); }

static const int64_t *read_words(qk_reader *reader, size_t count) {
  const int64_t *words = reader->words;
  if (!qk_expect(reader, count <= reader->remaining)) return NULL;
  reader->words += count;
  reader->remaining -= count;
  return words;
}

static const char *read_text(qk_reader *reader) {
  size_t count = read_count(reader);
  const char *text = (const char *)read_words(reader, count);
  return qk_expect(reader, text && count && text[count * 8 - 1] == 0) ? text : "";
}

/* The integer type that holds a fixed-point one. Four bits take a byte. */
static int64_t stored_type(int64_t dtype) {
  enum { SIGNED_FIXED = 3, UNSIGNED_FIXED = 4 };
  if (dtype >> 8 != SIGNED_FIXED && dtype >> 8 != UNSIGNED_FIXED) return dtype;
  return (dtype & 0xff) == 0x64 ? QK_ABSENT : dtype - (SIGNED_FIXED << 8) + ((dtype & 0xff) == 4 ? 4 : 0);
}

/* The plan says how each port is stored. The directory adds names and encodings, and must agree with it. */
static void read_port(qk_reader *reader, const qk_plan *plan, size_t index, qk_port *port) {
  const qk_plan_tensor *tensor = &plan->tensors[index];
  *port = (qk_port){.name = read_text(reader), .rank = tensor->rank};
  port->dtype = (uint32_t)qk_read_index(reader, 1 << 16);
  port->element_size = (uint32_t)qk_element_size(tensor->dtype);
  qk_expect(reader, stored_type(port->dtype) == tensor->dtype);
  for (size_t axis = 0; axis < port->rank; axis++) {
    const qk_size *size = &plan->sizes[tensor->shape[axis]];
    bool fixed = size->function == QK_SIZE_CONSTANT;
    port->shape[axis] = fixed ? size->a : qk_read_between(reader, -1, INT64_MAX);
    port->size_names[axis] = fixed ? NULL : read_text(reader);
    qk_expect(reader, !fixed || (size->a >= 0 && size->a <= QK_SIZE_LIMIT));
  }
  if (port->dtype == tensor->dtype) {
    port->encoding_axis = -1;
    return;
  }
  port->encoding_axis = (int32_t)qk_read_between(reader, -1, (int64_t)port->rank - 1);
  port->encoding_count = read_count(reader);
  port->encodings = (const qk_encoding *)read_words(reader, 2 * port->encoding_count);
  qk_expect(reader, (int64_t)port->encoding_count == (port->encoding_axis < 0 ? 1 : port->shape[port->encoding_axis]));
}

static void read_names(loader *self, const qk_plan *plan, qk_stored_graph *graph) {
  qk_reader *reader = &self->reader;
  graph->input_count = plan->input_count;
  graph->output_count = plan->output_count;
  qk_port *ports = own(self, qk_first_constant(plan), sizeof *ports);
  qk_step_name *steps = own(self, graph->step_count = plan->step_count, sizeof *steps);
  const char **guards = own(self, graph->guard_count = plan->guard_count, sizeof *guards);
  for (size_t i = 0; i < qk_first_constant(plan) && reader->ok; i++) read_port(reader, plan, i, &ports[i]);
  for (size_t i = 0; i < plan->step_count && reader->ok; i++)
    steps[i] = (qk_step_name){read_text(reader), plan->steps[i].kernel_number};
  for (size_t i = 0; i < plan->guard_count && reader->ok; i++) guards[i] = read_text(reader);
  graph->ports = ports;
  graph->steps = steps;
  graph->guards = guards;
}

static qk_plan_source source_of(const qk_stored_graph *graph, qk_kernel *const *kernels) {
  return (qk_plan_source){graph->words,          graph->word_count, graph->constants,
                          graph->constant_count, kernels,           graph->kernel_count};
}

static void read_graph(loader *self, qk_stored_graph *graph) {
  qk_reader *reader = &self->reader;
  graph->name = read_text(reader);
  qk_kernel_name *kernels = own(self, graph->kernel_count = read_count(reader), sizeof *kernels);
  for (size_t i = 0; i < graph->kernel_count && reader->ok; i++) {
    kernels[i].package = read_text(reader);
    kernels[i].name = read_text(reader);
  }
  qk_bytes *constants = own(self, graph->constant_count = read_count(reader), sizeof *constants);
  for (size_t i = 0; i < graph->constant_count && reader->ok; i++) {
    size_t weight = qk_read_index(reader, self->weight_count);
    if (reader->ok) constants[i] = self->weights[weight];
  }
  graph->kernels = kernels;
  graph->constants = constants;
  graph->words = read_words(reader, graph->word_count = read_count(reader));
  qk_kernel **unresolved = own(self, graph->kernel_count, sizeof *unresolved);
  if (!reader->ok) return;

  qk_fill(unresolved, 0, graph->kernel_count * sizeof *unresolved);
  qk_plan plan = {0};
  qk_plan_source source = source_of(graph, unresolved);
  qk_status status = qk_plan_read(&plan, &source);
  self->out_of_memory |= status == QK_NO_MEMORY;
  if (qk_expect(reader, status == QK_OK)) read_names(self, &plan, graph);
  qk_plan_free(&plan);
}

/* The weights follow the directory in order, each aligned with zeros, and end the file. Returns whether they are
 * intact. */
static bool read_weights(loader *self, const char *file, size_t at, size_t size) {
  qk_reader *reader = &self->reader;
  self->weights = own(self, self->weight_count = read_count(reader), sizeof *self->weights);
  for (size_t i = 0; i < self->weight_count && reader->ok; i++) {
    for (; at % QK_BINARY_ALIGNMENT && qk_expect(reader, at < size); at++)
      if (file[at]) return false;
    size_t bytes = (size_t)qk_read_between(reader, 0, (int64_t)(size - at));
    uint64_t checksum = (uint64_t)qk_read(reader);
    if (reader->ok && qk_checksum(file + at, bytes) != checksum) return false;
    self->weights[i] = (qk_bytes){file + at, bytes};
    self->binary.weight_bytes += bytes;
    at += bytes;
  }
  qk_expect(reader, at == size);
  return true;
}

static qk_status check_header(const char *file, size_t size, header *head) {
  for (size_t i = 0; i < qk_min(size, sizeof head->magic); i++)
    if (file[i] != MAGIC[i]) return QK_FOREIGN;
  if (size < sizeof *head) return size ? QK_TRUNCATED : QK_FOREIGN;
  qk_copy(head, file, sizeof *head);
  if (head->version > QK_BINARY_VERSION) return QK_NEWER;
  if (head->directory_words > (size - sizeof *head) / 8) return head->file_bytes > size ? QK_TRUNCATED : QK_ALTERED;
  size_t start = offsetof(header, file_bytes), end = sizeof *head + (size_t)head->directory_words * 8;
  if (!head->version || qk_checksum(file + start, end - start) != head->checksum) return QK_ALTERED;
  return head->file_bytes == size ? QK_OK : head->file_bytes > size ? QK_TRUNCATED : QK_ALTERED;
}

static qk_status read_file(loader *self, const char *file, size_t size, const header *head) {
  qk_reader *reader = &self->reader;
  *reader = (qk_reader){(const int64_t *)(file + sizeof *head), (size_t)head->directory_words, true};
  size_t directory_end = sizeof *head + reader->remaining * 8;
  self->binary.version = (uint32_t)head->version;
  self->binary.producer = read_text(reader);
  if (!read_weights(self, file, directory_end, size)) return QK_ALTERED;
  qk_stored_graph *graphs = own(self, self->binary.graph_count = read_count(reader), sizeof *graphs);
  for (size_t i = 0; i < self->binary.graph_count && reader->ok; i++) read_graph(self, &graphs[i]);
  self->binary.graphs = graphs;
  /* Words that remain are a later release's, and safe to ignore. */
  return reader->ok ? QK_OK : self->out_of_memory ? QK_NO_MEMORY : QK_MALFORMED;
}

qk_status qk_binary_open(const void *data, size_t size, bool copy, const qk_binary **binary) {
  *binary = NULL;
  header head;
  qk_status status = check_header(data, size, &head);
  if (status != QK_OK) return status;
  loader *self = qk_allocate_array(1, sizeof *self);
  if (!self) return QK_NO_MEMORY;
  if (copy || (uintptr_t)data % QK_BINARY_ALIGNMENT) {
    void *aligned = own(self, size, 1);
    data = aligned ? qk_copy(aligned, data, size) : NULL;
  }
  status = data ? read_file(self, data, size, &head) : QK_NO_MEMORY;
  if (status == QK_OK) *binary = &self->binary;
  else qk_binary_close(&self->binary);
  return status;
}

void qk_binary_close(const qk_binary *binary) {
  loader *self = (loader *)binary;
  for (allocation *block = self ? self->allocations : NULL, *next; block; block = next) {
    next = block->next;
    qk_free(block);
  }
  qk_free(self);
}

qk_status qk_graph_load(const qk_stored_graph *stored, const qk_load_options *given, qk_graph **graph,
                        const qk_kernel_name **missing) {
  const qk_load_options options = given ? *given : (qk_load_options){0};
  *graph = NULL;
  qk_kernel **kernels = qk_allocate_array(stored->kernel_count, sizeof *kernels);
  qk_status status = kernels ? QK_OK : QK_NO_MEMORY;
  for (size_t i = 0; i < stored->kernel_count && status == QK_OK; i++) {
    const qk_kernel_name *name = &stored->kernels[i];
    if (!*name->package) kernels[i] = qk_find_primitive(name->name);
    else if (options.find_kernel) kernels[i] = options.find_kernel(options.context, name);
    if (kernels[i]) continue;
    status = QK_NO_KERNEL;
    if (missing) *missing = name;
  }
  qk_plan_source source = source_of(stored, kernels);
  if (status == QK_OK) status = qk_graph_open(&source, options.pool, options.isa, graph);
  qk_free(kernels);
  return status;
}
