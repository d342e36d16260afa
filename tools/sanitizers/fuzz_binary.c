/* Fuzzes the context-binary loader, and runs what it accepts. Checksums are repaired first, so an input's own
 * checksum word is free to seed the instruction set, the inputs' sizes and their values. */
#include <string.h>

#include "harness.h"
#include "plan.h"

enum { SEED = 2, FILE_BYTES, DIRECTORY_WORDS, HEADER_WORDS };

/* An aligned copy, of exactly the file's size, with true checksums and length wherever those can be found. */
static uint64_t *repaired(const uint8_t *data, size_t size) {
  uint64_t *file;
  REQUIRE(posix_memalign((void **)&file, QK_BINARY_ALIGNMENT, size) == 0);
  memcpy(file, data, size);
  if (size / 8 <= HEADER_WORDS || file[DIRECTORY_WORDS] > size / 8 - HEADER_WORDS) return file;
  const size_t end = HEADER_WORDS + (size_t)file[DIRECTORY_WORDS];
  const size_t table = HEADER_WORDS + 1 + (size_t)qk_min(file[HEADER_WORDS], end);
  for (size_t row = table + 1, at = end * 8; row + 1 < end && (row - table) / 2 < file[table]; row += 2) {
    at = qk_round_up(at, QK_BINARY_ALIGNMENT);
    if (at > size || file[row] > size - at) break;
    file[row + 1] = qk_checksum((char *)file + at, (size_t)file[row]);
    at += (size_t)file[row];
  }
  file[FILE_BYTES] = size;
  file[SEED] = qk_checksum(&file[FILE_BYTES], (end - FILE_BYTES) * 8);
  return file;
}

/* Touches all that a client may read. */
static void read_description(const qk_stored_graph *graph) {
  volatile size_t sum = strlen(graph->name);
  for (const qk_port *port = graph->ports; port < graph->ports + graph->input_count + graph->output_count; port++)
    sum += strlen(port->name) + (size_t)qk_checksum(port->encodings, port->encoding_count * sizeof *port->encodings);
  for (const qk_step_name *step = graph->steps; step < graph->steps + graph->step_count; step++)
    sum +=
        strlen(step->node) + strlen(graph->kernels[step->kernel].package) + strlen(graph->kernels[step->kernel].name);
  for (size_t i = 0; i < graph->guard_count; i++) sum += strlen(graph->guards[i]);
  (void)sum;
}

static void try_file(const uint8_t *data, size_t size) {
  const qk_binary *binary;
  if (qk_binary_open(data, size, false, &binary) == QK_OK) qk_binary_close(binary);
  uint64_t *file = repaired(data, size), seed;
  if (qk_binary_open(file, size, false, &binary) == QK_OK) {
    memcpy(&seed, data + 8 * SEED, sizeof seed);
    uint64_t statuses = 0;
    for (size_t i = 0; i < binary->graph_count; i++) {
      read_description(&binary->graphs[i]);
      trial how = {
          .isa = draw_below(&seed, isa_count()), .manner = draw_below(&seed, 4) ? ISOLATED : PAUSING, .runs = 2};
      how.seed = seed;
      statuses |= run_trial(&binary->graphs[i], how).statuses;
    }
    bool laborious = statuses >> QK_FAILED & 1;
    if (!laborious && draw_below(&seed, 4) == 0) run_as_app((qk_bytes){file, size});
    qk_binary_close(binary);
  }
  free(file);
}

static int64_t nudged(int64_t word, uint64_t *random) {
  static const int64_t edges[] = {0,
                                  1,
                                  -1,
                                  -2,
                                  2,
                                  3,
                                  4,
                                  15,
                                  16,
                                  17,
                                  33,
                                  129,
                                  385,
                                  513,
                                  QK_MAX_ROW,
                                  QK_MAX_ROW + 1,
                                  INT32_MAX,
                                  INT64_C(1) << 24,
                                  INT64_C(1) << 32,
                                  INT64_C(1) << 47,
                                  QK_SIZE_LIMIT,
                                  -QK_SIZE_LIMIT,
                                  INT64_MAX,
                                  INT64_MIN};
  switch (draw_below(random, 8)) {
    case 0: return 0;
    case 1: return (int64_t)((uint64_t)word * (2 + draw_below(random, 3)));
    case 2: return word / 2;
    case 3: return (int64_t)draw_below(random, QK_OP_COUNT + 4);
    case 4:
    case 5: return DRAW_FROM(random, edges);
    default: return (int64_t)((uint64_t)word + draw_below(random, 5) - 2);
  }
}

/* A file being mutated, and its first graph's plan. */
typedef struct patient {
  int64_t *file, *words;
  qk_plan plan;
  uint64_t *random;
} patient;

static int64_t *in_file(const patient *p, const int64_t *word) { return p->words + (word - p->plan.words); }

/* Points some of the words that name the entry `old` at the entry `new`. */
static void repoint(const patient *p, const int64_t *list, size_t count, int64_t old, int64_t new, size_t eighths) {
  for (size_t i = 0; i < count; i++)
    if (list[i] == old && draw_below(p->random, 8) < eighths) *in_file(p, &list[i]) = new;
}

/* Shapes and parameters are entries of a table that they share, so changing only some of them takes new entries.
 * Eight of those keep the weights aligned. Returns how many bytes the file has grown. */
static size_t change_sizes(const patient *p, size_t size) {
  enum { SIZE_COUNT = 4, FIRST_SIZE = 8, NEW_ENTRIES = 8, NEW_WORDS = 3 * NEW_ENTRIES };
  const qk_plan *plan = &p->plan;
  const qk_plan_step *step = &plan->steps[draw_below(p->random, plan->step_count)];
  const size_t changes = 1 + draw_below(p->random, 3);
  int64_t entries[NEW_ENTRIES][3] = {{0}};
  for (size_t i = 0; i < changes; i++) {
    const qk_plan_tensor *tensor = &plan->tensors[draw_below(p->random, plan->tensor_count)];
    const bool is_shape = tensor->rank && draw_below(p->random, 3) == 0;
    const size_t count = is_shape ? tensor->rank : step->int_count,
                 eighths = draw_below(p->random, 2) * draw_below(p->random, 9);
    if (!count) continue;
    const int64_t *word = (is_shape ? tensor->shape : step->ints) + draw_below(p->random, count),
                  new = (int64_t)(plan->size_count + i);
    entries[i][1] = nudged(plan->sizes[*word].a, p->random);
    *in_file(p, word) = new;
    repoint(p, step->ints, step->int_count, *word, new, eighths);
    for (size_t t = 0; t < plan->tensor_count; t++)
      repoint(p, plan->tensors[t].shape, plan->tensors[t].rank, *word, new, eighths ? 7 : 0);
  }
  int64_t *end = p->words + FIRST_SIZE + 3 * plan->size_count;
  memmove(end + NEW_WORDS, end, size - (size_t)(end - p->file) * 8);
  memcpy(end, entries, sizeof entries);
  p->words[SIZE_COUNT] += NEW_ENTRIES, p->words[-1] += NEW_WORDS, p->file[DIRECTORY_WORDS] += NEW_WORDS;
  return sizeof entries;
}

/* Returns the file's new size. */
static size_t mutate_plan(patient *p, const qk_stored_graph *graph, size_t size, size_t room) {
  static const int64_t dtypes[] = {QK_INT8,   QK_INT16,   QK_INT32,   QK_INT64,   QK_UINT8, QK_UINT32,
                                   QK_UINT64, QK_FLOAT16, QK_FLOAT32, QK_FLOAT64, QK_BOOL};
  qk_kernel **kernels = calloc(graph->kernel_count, sizeof *kernels);
  qk_plan_source source = {graph->words,          graph->word_count, graph->constants,
                           graph->constant_count, kernels,           graph->kernel_count};
  const qk_plan *plan = &p->plan;
  if (qk_plan_read(&p->plan, &source) == QK_OK && plan->step_count && plan->size_count) {
    const qk_plan_step *step = &plan->steps[draw_below(p->random, plan->step_count)];
    const size_t tensor = draw_below(p->random, plan->tensor_count);
    int64_t *constant = p->words + 8 + 3 * draw_below(p->random, plan->size_count) + 1;
    switch (draw_below(p->random, 10)) {
      case 0:
      case 1: *constant = nudged(*constant, p->random); break;
      case 2:
        *in_file(p, step->operands + draw_below(p->random, step->input_count + step->output_count)) =
            (int64_t)tensor - (int64_t)draw_below(p->random, 2);
        break;
      case 3: { /* A port's type is also in the directory, after its name. */
        int64_t dtype = *in_file(p, plan->tensors[tensor].shape - 2) = DRAW_FROM(p->random, dtypes);
        int64_t *name = tensor < qk_first_constant(plan) ? (int64_t *)graph->ports[tensor].name : NULL;
        if (name) name[name[-1]] = dtype;
        break;
      }
      case 4:
        if (step->int_count)
          *in_file(p, step->ints + draw_below(p->random, step->int_count)) =
              (int64_t)draw_below(p->random, plan->size_count);
        break;
      default:
        if (room - size >= 256) size += change_sizes(p, size);
    }
  }
  qk_plan_free(&p->plan);
  free(kernels);
  return size;
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static size_t mutate(uint8_t *data, size_t size, size_t room, uint64_t *random) {
  const size_t way = 1 + draw_below(random, 15);
  if (size / 8 <= HEADER_WORDS) return size;
  int64_t *file = aligned_alloc(QK_BINARY_ALIGNMENT, qk_round_up(size + 256, QK_BINARY_ALIGNMENT)), run_seed;
  uint64_t *sound = repaired(data, size);
  memcpy(file, sound, size);
  memcpy(&run_seed, data + 8 * SEED, sizeof run_seed);
  const qk_binary *binary;
  if (qk_binary_open(file, size, false, &binary) == QK_OK && binary->graph_count && way > 3) {
    patient p = {file, (int64_t *)binary->graphs->words, .random = random};
    size = mutate_plan(&p, binary->graphs, size, room);
  } else if (way > 1) {
    int64_t *word = file + draw_below(random, qk_min(size / 8, HEADER_WORDS + (uint32_t)file[DIRECTORY_WORDS]));
    *word = nudged(*word, random);
  }
  file[SEED] = way == 1 || draw_below(random, 4) == 0 ? (int64_t)draw(random) : run_seed;
  memcpy(data, file, size);
  qk_binary_close(binary);
  free(sound);
  free(file);
  return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  uint64_t random = seed;
  bool blindly = draw_below(&random, 16) == 0 || size / 8 <= HEADER_WORDS;
  return blindly ? LLVMFuzzerMutate(data, size, room) : mutate(data, size, room, &random);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  enum { GROWTH = 2048, GENERATIONS = 3 };
  try_file(data, size);
  if (!mutant_count() || !size) return 0;
  uint64_t random = qk_checksum(data, size);
  uint8_t *mutant = malloc(size + GROWTH);
  for (size_t i = 0, length = size; i < mutant_count(); i++) {
    if (i % GENERATIONS == 0) memcpy(mutant, data, length = size);
    length = mutate(mutant, length, size + GROWTH, &random);
    try_file(mutant, length);
  }
  free(mutant);
  return 0;
}
