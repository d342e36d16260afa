/* qnnkit-run: runs a context binary with no Python. It uses only system calls, which Hexagon's emulator has. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plan.h"
#include "platform.h"
#include "serve.h"
#include "service.h"
#include "text.h"

static const char USAGE[] =
    "usage: qnnkit-run FILE [OPTION]... [INPUT.raw]...\n"
    "Runs a graph of a qnnkit context binary. Inputs come in the graph's order, each in its own type.\n"
    "Output N is written to output_N.raw.\n"
    "\n"
    "  --describe                 list the graphs' inputs, outputs and op packages instead\n"
    "  --graph NAME               the graph to run (default: the first)\n"
    "  --shape INPUT=1,128        the shape of an input that has dynamic sizes\n"
    "  --op_package NAME=LIBRARY  load an op package's kernels\n"
    "  --output_dir DIR           (default: the working directory)\n"
    "  --threads N                (default: 1)\n";

enum { BAD_USAGE = 2, FAILED = 3 };

typedef struct options {
  bool describe;
  const char *graph, *output_dir;
  uint32_t threads;
  size_t file_count, shape_count;
  char **files, **shapes;
} options;

static void print(int descriptor, const char *const *pieces) {
  for (; *pieces; pieces++)
    if (write(descriptor, *pieces, qk_length(*pieces)) < 0) exit(FAILED);
}

#define PRINT(descriptor, ...) print(descriptor, (const char *const[]){__VA_ARGS__, NULL})
#define FAIL(status, ...) (PRINT(STDERR_FILENO, "qnnkit-run: ", __VA_ARGS__, ".\n"), exit(status))

typedef struct digits {
  char text[21];
} digits;

static const char *write_decimal(digits *room, uint64_t number) {
  char *at = room->text + sizeof room->text - 1;
  do *--at = (char)('0' + number % 10);
  while (number /= 10);
  return at;
}

#define DECIMAL(number) write_decimal(&(digits){0}, number)

static void *allocate(size_t count, size_t element_size) {
  void *array = qk_allocate_array(count, element_size);
  if (!array) FAIL(FAILED, qk_status_text(QK_NO_MEMORY));
  return array;
}

static qk_span map_file(const char *path) {
  int file = open(path, O_RDONLY);
  off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
  void *data =
      size > 0 && (off_t)(size_t)size == size ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  if (size && data == MAP_FAILED) FAIL(BAD_USAGE, "cannot read '", path, "'");
  close(file);
  return (qk_span){size ? data : NULL, (size_t)size};
}

static void write_file(const char *path, const char *data, size_t size) {
  int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  for (ssize_t written = 0; file >= 0 && size && (written = write(file, data, size)) > 0; size -= (size_t)written)
    data += written;
  if (file < 0 || size || close(file)) FAIL(BAD_USAGE, "cannot write '", path, "'");
}

/* Reads up to `capacity` numbers, separated by commas, and returns how many there were. */
static size_t read_numbers(const char *text, uint64_t *numbers, size_t capacity) {
  const char *at = text;
  for (size_t count = 0; count < capacity && *at >= '0' && *at <= '9'; at++) {
    for (numbers[count] = 0; *at >= '0' && *at <= '9' && numbers[count] < UINT32_MAX; at++)
      numbers[count] = 10 * numbers[count] + (uint64_t)(*at - '0');
    count++;
    if (!*at) return count;
    if (*at != ',') break;
  }
  FAIL(BAD_USAGE, "'", text, "' is not ", capacity == 1 ? "a number" : "a shape such as 1,128");
}

/* Ends NAME=VALUE at the name, and returns the value. */
static char *split(char *pair) {
  char *at = pair;
  while (*at && *at != '=') at++;
  if (!*at) FAIL(BAD_USAGE, "'", pair, "' should read NAME=VALUE");
  *at = 0;
  return at + 1;
}

static qk_span text_span(char *text) { return (qk_span){text, qk_length(text) + 1}; }

/* Fills in the first buffer in and the first out. Any failure ends the program. */
static void ask(qk_service *service, qk_request request, qk_span *buffers, size_t in_count, size_t out_count) {
  qk_reply reply;
  buffers[0] = (qk_span){&request, sizeof request};
  buffers[in_count] = (qk_span){&reply, sizeof reply};
  qk_status status = qk_service_call(service, buffers, in_count, out_count);
  if (status != QK_OK && status != QK_NOT_PRODUCED) FAIL(status > QK_FAILED ? BAD_USAGE : FAILED, reply.message);
}

static options parse(char **words, size_t count, qk_service *service) {
  options given = {
      .output_dir = ".", .files = allocate(count, sizeof *words), .shapes = allocate(count, sizeof *words)};
  for (; *words; words++) {
    char *word = *words;
    uint64_t number;
    if (*word != '-') given.files[given.file_count++] = word;
    else if (qk_same_text(word, "--describe")) given.describe = true;
    else if (qk_same_text(word, "--help") || qk_same_text(word, "-h")) PRINT(STDOUT_FILENO, USAGE), exit(0);
    else if (!*++words) FAIL(BAD_USAGE, "'", word, "' is not an option, or lacks its value; see --help");
    else if (qk_same_text(word, "--graph")) given.graph = *words;
    else if (qk_same_text(word, "--output_dir")) given.output_dir = *words;
    else if (qk_same_text(word, "--shape")) split(given.shapes[given.shape_count++] = *words);
    else if (qk_same_text(word, "--threads")) read_numbers(*words, &number, 1), given.threads = (uint32_t)number;
    else if (qk_same_text(word, "--op_package")) {
      char *library = split(*words);
      ask(service, (qk_request){.operation = QK_ADD_PACKAGE}, (qk_span[4]){[1] = text_span(*words), text_span(library)},
          3, 1);
    } else FAIL(BAD_USAGE, "there is no option '", word, "'; see --help");
  }
  if (!given.file_count) PRINT(STDERR_FILENO, USAGE), exit(BAD_USAGE);
  return given;
}

/* With the shape of a run, or else as declared. */
static void print_port(const char *label, const qk_port *port, const uint64_t *shape) {
  static const char *const families[] = {"int", "uint", "float", "sfixed", "ufixed", "bool"};
  PRINT(STDOUT_FILENO, label, " '", port->name, "' ", families[port->dtype >> 8]);
  PRINT(STDOUT_FILENO, port->dtype == QK_BOOL ? "" : DECIMAL((port->dtype >> 4 & 15) * 10 + (port->dtype & 15)), "[");
  for (size_t axis = 0; axis < port->rank; axis++) {
    const char *name = shape ? NULL : port->size_names[axis];
    PRINT(STDOUT_FILENO, axis ? ", " : "", name ? name : DECIMAL(shape ? shape[axis] : (uint64_t)port->shape[axis]));
  }
  PRINT(STDOUT_FILENO, "]\n");
}

static void describe(const qk_binary *binary) {
  PRINT(STDOUT_FILENO, "format ", DECIMAL(binary->version), ", written by ", binary->producer, "\n");
  for (const qk_stored_graph *graph = binary->graphs; graph < binary->graphs + binary->graph_count; graph++) {
    PRINT(STDOUT_FILENO, "graph '", graph->name, "'\n");
    for (size_t i = 0; i < graph->input_count + graph->output_count; i++)
      print_port(i < graph->input_count ? "  input" : "  output", &graph->ports[i], NULL);
    for (const qk_kernel_name *kernel = graph->kernels; kernel < graph->kernels + graph->kernel_count; kernel++)
      if (*kernel->package)
        PRINT(STDOUT_FILENO, "  needs '", kernel->name, "' of op package '", kernel->package, "'\n");
  }
}

/* Stores an input's shape, and returns its file. */
static qk_span read_input(const options *given, const qk_port *port, const char *path, uint64_t *shape) {
  const char *stated = NULL;
  for (size_t i = 0; i < given->shape_count; i++)
    if (qk_same_text(given->shapes[i], port->name)) stated = given->shapes[i] + qk_length(port->name) + 1;
  if (stated && read_numbers(stated, shape, QK_MAX_RANK) != port->rank)
    FAIL(BAD_USAGE, "input '", port->name, "' has ", DECIMAL(port->rank), " axes");
  uint64_t bytes = port->element_size;
  for (size_t axis = 0; axis < port->rank; axis++) {
    if (!stated && port->size_names[axis]) FAIL(BAD_USAGE, "input '", port->name, "' has a dynamic size: pass --shape");
    if (!stated) shape[axis] = (uint64_t)port->shape[axis];
    bytes *= shape[axis];
  }
  qk_span file = map_file(path);
  if (file.size != bytes)
    FAIL(BAD_USAGE, "'", path, "' has ", DECIMAL(file.size), " bytes, and input '", port->name, "' takes ",
         DECIMAL(bytes));
  return file;
}

static void write_outputs(const options *given, const qk_stored_graph *graph, const qk_result *results,
                          const qk_span *outputs) {
  mkdir(given->output_dir, 0777);
  for (size_t i = 0; i < graph->output_count; i++) {
    if (!results[i].produced) continue;
    char path[4096];
    QK_JOIN(path, given->output_dir, "/output_", DECIMAL(i), ".raw");
    write_file(path, outputs[i].data, (size_t)results[i].bytes);
    print_port(path, &graph->ports[graph->input_count + i], results[i].shape);
  }
}

static void check_shape_names(const options *given, const qk_stored_graph *graph) {
  for (char **name = given->shapes; name < given->shapes + given->shape_count; name++) {
    size_t input = 0;
    while (input < graph->input_count && !qk_same_text(graph->ports[input].name, *name)) input++;
    if (input == graph->input_count) FAIL(BAD_USAGE, "there is no input '", *name, "'; see --describe");
  }
}

static void run(const options *given, qk_service *service, const qk_stored_graph *graph, uint32_t number) {
  if (given->file_count - 1 != graph->input_count)
    FAIL(BAD_USAGE, "graph '", graph->name, "' takes ", DECIMAL(graph->input_count), " input files; see --describe");
  check_shape_names(given, graph);
  size_t in_count = QK_FIRST_INPUT + graph->input_count, out_count = QK_FIRST_OUTPUT + graph->output_count,
         size_count = 0;
  qk_span *in = allocate(in_count + out_count, sizeof *in), *out = in + in_count;
  uint64_t *sizes = allocate(graph->input_count * QK_MAX_RANK, sizeof *sizes);
  qk_result *results = allocate(graph->output_count, sizeof *results);
  for (size_t i = 0; i < graph->input_count; size_count += graph->ports[i++].rank)
    in[QK_FIRST_INPUT + i] = read_input(given, &graph->ports[i], given->files[1 + i], sizes + size_count);
  in[1] = (qk_span){sizes, size_count * sizeof *sizes};
  out[1] = (qk_span){results, graph->output_count * sizeof *results};
  ask(service, (qk_request){.operation = QK_BIND, .graph = number}, (qk_span[4]){[1] = in[1], [3] = out[1]}, 2, 2);
  for (size_t i = 0; i < graph->output_count; i++)
    out[QK_FIRST_OUTPUT + i] = (qk_span){allocate((size_t)results[i].bytes, 1), (size_t)results[i].bytes};
  ask(service, (qk_request){.operation = QK_RUN, .graph = number}, in, in_count, out_count);
  write_outputs(given, graph, results, out + QK_FIRST_OUTPUT);
}

int main(int count, char **words) {
  if (count == 2 && qk_same_text(words[1], "--serve")) return qk_serve(STDIN_FILENO);
  qk_service *service = qk_service_open();
  if (!service) FAIL(FAILED, qk_status_text(QK_NO_MEMORY));
  options given = parse(words + 1, (size_t)count, service);
  qk_span file = map_file(given.files[0]);
  const qk_binary *binary;
  qk_status status = qk_binary_open(file.data, file.size, false, &binary);
  if (status != QK_OK) FAIL(BAD_USAGE, "cannot open '", given.files[0], "': ", qk_status_text(status));
  if (given.describe) return describe(binary), 0;

  uint32_t number = 0;
  while (given.graph && number < binary->graph_count && !qk_same_text(binary->graphs[number].name, given.graph))
    number++;
  if (number == binary->graph_count) FAIL(BAD_USAGE, "there is no such graph; see --describe");
  ask(service, (qk_request){.operation = QK_LOAD, .threads = given.threads, .lasting = true}, (qk_span[3]){[1] = file},
      2, 1);
  run(&given, service, &binary->graphs[number], number);
  return 0;
}
