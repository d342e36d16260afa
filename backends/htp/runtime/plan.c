/* Reads a plan's words, trusting none of them. */
#include "plan.h"

#include "platform.h"
#include "reader.h"

void *qk_allocate_array(size_t count, size_t element_size) {
  size_t bytes;
  void *array = __builtin_mul_overflow(count, element_size, &bytes) ? NULL : qk_allocate(bytes);
  return array ? qk_fill(array, 0, bytes) : NULL; /* An emulator may ignore the advice that clears large blocks. */
}

/* Everything that is counted takes at least a word, which bounds what a short plan can ask for. */
static size_t read_count(qk_reader *reader) { return qk_read_index(reader, reader->remaining + 1); }

static const int64_t *read_list(qk_reader *reader, size_t count, int64_t lowest, int64_t end) {
  const int64_t *list = reader->words;
  for (size_t i = 0; i < count && reader->ok; i++) qk_read_between(reader, lowest, end - 1);
  return list;
}

static void read_size(qk_reader *reader, qk_plan *plan, size_t index) {
  qk_size *size = &plan->sizes[index];
  size->function = (uint32_t)qk_read_index(reader, QK_SIZE_FUNCTIONS);
  bool leaf = size->function == QK_SIZE_CONSTANT || size->function == QK_SIZE_INPUT;
  size->a = leaf ? qk_read(reader) : (int64_t)qk_read_index(reader, index);
  size->b = (int64_t)qk_read_index(reader, leaf ? 1 : size->function == QK_SIZE_EXTENT ? plan->step_count : index);
  plan->has_extents |= size->function == QK_SIZE_EXTENT;
}

static void read_tensor(qk_reader *reader, qk_plan *plan, size_t index) {
  qk_plan_tensor *tensor = &plan->tensors[index];
  tensor->memory = qk_read_index(reader, qk_memory_count(plan));
  int64_t dtype = qk_read(reader);
  tensor->dtype = (uint32_t)dtype;
  tensor->rank = (uint32_t)qk_read_between(reader, 0, QK_MAX_RANK);
  tensor->shape = read_list(reader, tensor->rank, 0, (int64_t)plan->size_count);
  if (!qk_expect(reader, qk_element_size(dtype) && (index >= qk_first_constant(plan) || tensor->memory == index)))
    return;
  if (index < plan->input_count) plan->input_size_count += tensor->rank;
  if (tensor->memory >= qk_first_constant(plan) && tensor->memory < qk_first_slot(plan)) {
    uintptr_t address = (uintptr_t)plan->constants[tensor->memory - qk_first_constant(plan)].data;
    qk_expect(reader, address % qk_element_size(dtype) == 0);
  }
}

static bool is_writable(const qk_plan *plan, size_t memory) {
  return memory >= qk_first_slot(plan) || (memory >= plan->input_count && memory < qk_first_constant(plan));
}

static void read_step(qk_reader *reader, qk_plan *plan, size_t index, const qk_plan_source *source) {
  qk_plan_step *step = &plan->steps[index];
  step->kernel_number = qk_read_index(reader, source->kernel_count);
  step->input_count = read_count(reader);
  step->output_count = read_count(reader);
  step->int_count = read_count(reader);
  step->float_count = read_count(reader);
  step->extent = qk_read_between(reader, -1, (int64_t)plan->size_count - 1);
  step->operands = read_list(reader, step->input_count, -1, (int64_t)plan->tensor_count);
  const int64_t *outputs = read_list(reader, step->output_count, 0, (int64_t)plan->tensor_count);
  step->ints = read_list(reader, step->int_count, 0, (int64_t)plan->size_count);
  step->floats = read_list(reader, step->float_count, 0, QK_ENCODINGS_FOLLOW + 1);
  if (!qk_expect(reader, step->output_count > 0)) return;

  step->kernel = source->kernels[step->kernel_number];
  for (size_t i = 0; i < step->output_count; i++)
    qk_expect(reader, is_writable(plan, plan->tensors[outputs[i]].memory));
  if (step->extent >= 0) {
    const qk_size *extent = &plan->sizes[step->extent];
    qk_expect(reader, extent->function == QK_SIZE_EXTENT && extent->b == (int64_t)index);
  }
  plan->operand_count += step->input_count + step->output_count;
  plan->int_count += step->int_count;
  plan->float_count += step->float_count;
}

/* Kernels may assume that their outputs overlap nothing. `writers` has each memory's last writer, counted from 1. */
static void check_overlaps(qk_reader *reader, const qk_plan *plan, size_t *writers) {
  for (size_t i = 0; i < plan->step_count && reader->ok; i++) {
    const qk_plan_step *step = &plan->steps[i];
    for (size_t j = step->input_count + step->output_count; j-- > 0;) {
      if (step->operands[j] < 0) continue;
      size_t *writer = &writers[plan->tensors[step->operands[j]].memory];
      qk_expect(reader, *writer != i + 1);
      if (j >= step->input_count) *writer = i + 1;
    }
  }
}

static void check_input_sizes(qk_reader *reader, const qk_plan *plan) {
  for (size_t i = 0; i < plan->size_count; i++) {
    const qk_size *size = &plan->sizes[i];
    qk_expect(reader, size->function != QK_SIZE_INPUT || (uint64_t)size->a < plan->input_size_count);
  }
}

qk_status qk_plan_read(qk_plan *plan, const qk_plan_source *source) {
  plan->words = qk_allocate_array(source->word_count, sizeof *plan->words);
  plan->constants = qk_allocate_array(source->constant_count, sizeof *plan->constants);
  if (!plan->words || !plan->constants) return QK_NO_MEMORY;
  if (source->word_count) qk_copy(plan->words, source->words, source->word_count * sizeof *plan->words);
  for (size_t i = 0; i < source->constant_count; i++) plan->constants[i] = source->constants[i];

  qk_reader reader = {plan->words, source->word_count, true};
  size_t *counts[] = {&plan->input_count, &plan->output_count, &plan->constant_count, &plan->slot_count,
                      &plan->size_count,  &plan->guard_count,  &plan->tensor_count,   &plan->step_count};
  for (size_t i = 0; i < QK_COUNT_OF(counts); i++) *counts[i] = read_count(&reader);
  if (!reader.ok || plan->constant_count != source->constant_count || plan->tensor_count < qk_first_constant(plan))
    return QK_MALFORMED;

  plan->sizes = qk_allocate_array(plan->size_count, sizeof *plan->sizes);
  plan->tensors = qk_allocate_array(plan->tensor_count, sizeof *plan->tensors);
  plan->steps = qk_allocate_array(plan->step_count, sizeof *plan->steps);
  if (!plan->sizes || !plan->tensors || !plan->steps) return QK_NO_MEMORY;

  for (size_t i = 0; i < plan->size_count && reader.ok; i++) read_size(&reader, plan, i);
  plan->guards = read_list(&reader, plan->guard_count, 0, (int64_t)plan->size_count);
  for (size_t i = 0; i < plan->tensor_count && reader.ok; i++) read_tensor(&reader, plan, i);
  for (size_t i = 0; i < plan->step_count && reader.ok; i++) read_step(&reader, plan, i, source);
  check_input_sizes(&reader, plan);
  size_t *writers = qk_allocate_array(qk_memory_count(plan), sizeof *writers);
  if (!writers) return QK_NO_MEMORY;
  check_overlaps(&reader, plan, writers);
  qk_free(writers);
  return reader.ok && reader.remaining == 0 ? QK_OK : QK_MALFORMED;
}

void qk_plan_free(qk_plan *plan) {
  qk_free(plan->words);
  qk_free(plan->constants);
  qk_free(plan->sizes);
  qk_free(plan->tensors);
  qk_free(plan->steps);
}
