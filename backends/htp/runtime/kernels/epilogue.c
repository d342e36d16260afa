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
}

qk_view qk_dense_view(const qk_tensor *out, const qk_space *space, const qk_region *region) {
  size_t offset = (region->batch * space->rows + region->row) * space->columns + region->column;
  return (qk_view){out->data, out->dtype, (ptrdiff_t)offset, (ptrdiff_t)space->columns, 1};
}

void qk_run_epilogue(const qk_epilogue *epilogue, const qk_region *region, const float *results, size_t pitch,
                     qk_view out, qk_scratch *scratch) {
  qk_register_epilogue registers;
  if (results && region->columns >= QK_MAX_LANES && qk_fits_in_registers(epilogue, region, out, &registers)) {
    /* A sweep with no taps is one pass from the results to the output. */
    const qk_sweep pass = {QK_WINDOW_MEAN,   1,     region->rows,           region->columns,
                           .start = results, pitch, .registers = &registers};
    return epilogue->isa->sweep(&pass);
  }
  qk_view operands[QK_MAX_OPERANDS];
  for (size_t i = 0; i < epilogue->operand_count; i++) {
    operands[i] = epilogue->result_operands >> i & 1 ? (qk_view){(void *)results, QK_FLOAT32, 0, (ptrdiff_t)pitch, 1}
                                                     : qk_view_at(&epilogue->operands[i], &epilogue->space,
                                                                  region->batch, region->row, region->column);
  }
  epilogue->isa->evaluate(&epilogue->program, operands, &out, region->rows, region->columns, scratch);
}
