#include "epilogue.h"

static void read_operand(qk_reader *reader, const qk_call *call, qk_epilogue *epilogue, size_t index) {
  int64_t source = qk_read_between(reader, QK_OPERAND_RESULT, (int64_t)call->input_count - 1);
  if (source == QK_OPERAND_RESULT) {
    epilogue->result_operands |= 1u << index;
    epilogue->operands[index].dtype = QK_FLOAT32;
  } else {
    qk_read_strided(reader, &epilogue->space, source >= 0 ? &call->inputs[source] : NULL, &epilogue->operands[index]);
  }
}

/* Which of a, b and c an instruction reads as integers, a bit for each. */
static unsigned integer_arguments(uint32_t op) {
  if (op == QK_OP_FROM_INT || op == QK_OP_INT_WRAP) return 1;
  if (op == QK_OP_INT_SELECT) return 6;
  return op == QK_OP_EQUAL_INTS || op == QK_OP_LESS_INTS || op >= QK_OP_INT_ADD ? 3 : 0;
}

static void read_instruction(qk_reader *reader, qk_epilogue *epilogue, size_t index) {
  qk_instruction *all = epilogue->program.instructions, *next = &all[index];
  next->rounds = false;
  next->op = (uint8_t)qk_read_index(reader, QK_OP_COUNT);
  bool load = next->op == QK_OP_LOAD || next->op == QK_OP_INT_LOAD;
  qk_expect(reader, index > 0 || load || next->op == QK_OP_CONSTANT || next->op == QK_OP_INT_CONSTANT);
  uint8_t *arguments[] = {&next->a, &next->b, &next->c};
  for (size_t i = 0; i < QK_COUNT_OF(arguments); i++) {
    *arguments[i] = (uint8_t)qk_read_index(reader, qk_max(index, 1));
    /* A float value may be a tensor read in place, which is too short to be read as integers. */
    if (integer_arguments(next->op) >> i & 1) qk_expect(reader, qk_yields_integer(all[*arguments[i]].op));
  }
  next->immediate = load ? (int64_t)qk_read_index(reader, epilogue->operand_count) : qk_read(reader);
  if (next->op == QK_OP_LOAD && reader->ok) qk_expect(reader, epilogue->operands[next->immediate].dtype != QK_ABSENT);
  if (next->op == QK_OP_INT_LOAD && reader->ok) qk_expect(reader, !(epilogue->result_operands >> next->immediate & 1));
  if (next->op >= QK_OP_INT_FROM_FLOAT) qk_expect(reader, qk_element_size(next->immediate) != 0);
}

static size_t argument_count(uint32_t op) {
  if (op <= QK_OP_CONSTANT || op == QK_OP_INT_LOAD || op == QK_OP_INT_CONSTANT) return 0;
  if (op == QK_OP_SELECT || op == QK_OP_INT_SELECT) return 3;
  return (op >= QK_OP_ADD && op <= QK_OP_LESS_EQUAL) || integer_arguments(op) == 3 ? 2 : 1;
}

/* A rounding that is a value's only reader becomes part of its instruction, which saves a pass. */
static void absorb_roundings(qk_program *program) {
  qk_instruction *all = program->instructions;
  uint8_t readers[QK_MAX_INSTRUCTIONS] = {0}, renumbered[QK_MAX_INSTRUCTIONS] = {0};
  for (const qk_instruction *at = all; at < all + program->length; at++) {
    const uint8_t arguments[] = {at->a, at->b, at->c};
    for (size_t i = 0; i < argument_count(at->op); i++) readers[arguments[i]]++;
  }
  uint8_t length = 0;
  for (size_t i = 0; i < program->length; i++) {
    qk_instruction next = all[i];
    const bool is_only_reader = next.op == QK_OP_ROUND_TO_HALF && readers[next.a] == 1;
    next.a = renumbered[next.a], next.b = renumbered[next.b], next.c = renumbered[next.c];
    qk_instruction *source = &all[next.a];
    const bool can_round = source->op == QK_OP_LOAD || (source->op > QK_OP_ROUND_TO_HALF && source->op <= QK_OP_GELU);
    /* The result has to stay the last value. */
    if (is_only_reader && can_round && (i + 1 < program->length || next.a + 1 == length))
      source->rounds = true, renumbered[i] = next.a;
    else all[renumbered[i] = length++] = next;
  }
  program->length = length;
}

void qk_read_epilogue(qk_reader *reader, const qk_call *call, const qk_tensor *out, qk_epilogue *epilogue) {
  epilogue->isa = qk_step_of(call)->isa;
  qk_read_space(reader, &epilogue->space);
  epilogue->operand_count = (size_t)qk_read_between(reader, 0, QK_MAX_OPERANDS);
  epilogue->result_operands = 0;
  for (size_t i = 0; i < epilogue->operand_count; i++) read_operand(reader, call, epilogue, i);
  epilogue->program.length = (size_t)qk_read_between(reader, 1, QK_MAX_INSTRUCTIONS);
  for (size_t i = 0; i < epilogue->program.length; i++) read_instruction(reader, epilogue, i);
  bool integer = qk_yields_integer(epilogue->program.instructions[epilogue->program.length - 1].op);
  qk_expect(reader, out ? out->count == epilogue->space.count && qk_is_integer(out->dtype) == integer : !integer);
  epilogue->program.padded_operands = epilogue->result_operands, epilogue->program.table = NULL;
  if (reader->ok) absorb_roundings(&epilogue->program);
}

qk_view qk_dense_view(const qk_tensor *out, const qk_space *space, const qk_region *region) {
  size_t offset = (region->batch * space->rows + region->row) * space->columns + region->column;
  return (qk_view){out->data, out->dtype, (ptrdiff_t)offset, (ptrdiff_t)space->columns, 1};
}

void qk_run_epilogue(const qk_epilogue *epilogue, const qk_region *region, const float *results, size_t pitch,
                     qk_view out, qk_scratch *scratch) {
  qk_register_epilogue registers;
  if (results && region->columns >= QK_MAX_LANES && qk_fits_in_registers(epilogue, region, out, &registers))
    return epilogue->isa->finish(&registers, results, pitch, region->rows, region->columns);
  qk_view operands[QK_MAX_OPERANDS];
  for (size_t i = 0; i < epilogue->operand_count; i++) {
    operands[i] = epilogue->result_operands >> i & 1 ? (qk_view){(void *)results, QK_FLOAT32, 0, (ptrdiff_t)pitch, 1}
                                                     : qk_view_at(&epilogue->operands[i], &epilogue->space,
                                                                  region->batch, region->row, region->column);
  }
  epilogue->isa->evaluate(&epilogue->program, operands, &out, region->rows, region->columns, scratch);
}
