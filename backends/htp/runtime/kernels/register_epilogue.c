/* Recognises the epilogues that a GEMM can apply in registers, reading them from their last instruction backwards.
 */
#include "epilogue.h"

static const qk_instruction *argument(const qk_epilogue *epilogue, uint8_t value) {
  return &epilogue->program.instructions[value];
}

/* Steps back over a MIN or MAX with a constant, and takes that as a bound. */
static const qk_instruction *before_bound(const qk_epilogue *epilogue, const qk_instruction *at, uint32_t op,
                                          float *bound) {
  float constant = qk_float_from_bits((uint32_t)argument(epilogue, at->b)->immediate);
  if (at->op != op || argument(epilogue, at->b)->op != QK_OP_CONSTANT || constant != constant) return at;
  *bound = constant;
  return argument(epilogue, at->a);
}

static const qk_instruction *before_rounding(const qk_epilogue *epilogue, const qk_instruction *at) {
  return at->op == QK_OP_ROUND_TO_HALF ? argument(epilogue, at->a) : at;
}

static bool loads_result(const qk_epilogue *epilogue, const qk_instruction *at) {
  return at->op == QK_OP_LOAD && epilogue->result_operands >> at->immediate & 1;
}

bool qk_fits_in_registers(const qk_epilogue *epilogue, const qk_region *region, qk_view out,
                          qk_register_epilogue *registers) {
  if (out.dtype != QK_FLOAT16) return false;
  *registers = (qk_register_epilogue){
      false, -QK_INFINITY, QK_INFINITY, NULL, 0, (uint16_t *)out.data + out.offset, (size_t)out.row_stride};
  const qk_instruction *at = &epilogue->program.instructions[epilogue->program.length - 1];
  at = before_bound(epilogue, at, QK_OP_MIN, &registers->highest);
  at = before_bound(epilogue, at, QK_OP_MAX, &registers->lowest);
  /* Rounding keeps order, so a rounding before the clamp and the store's after it give what the store's alone does. */
  at = before_rounding(epilogue, at);
  if (at->op != QK_OP_ADD) return loads_result(epilogue, at);

  bool sum_is_first = loads_result(epilogue, before_rounding(epilogue, argument(epilogue, at->a)));
  const qk_instruction *sum = argument(epilogue, sum_is_first ? at->a : at->b),
                       *other = argument(epilogue, sum_is_first ? at->b : at->a);
  if (!loads_result(epilogue, before_rounding(epilogue, sum)) || other->op != QK_OP_LOAD) return false;
  const qk_strided *operand = &epilogue->operands[other->immediate];
  if (operand->dtype != QK_FLOAT16) return false;
  qk_view addend = qk_view_at(operand, &epilogue->space, region->batch, region->row, region->column);
  registers->rounds = sum->op == QK_OP_ROUND_TO_HALF;
  registers->addend = (const uint16_t *)addend.data + addend.offset;
  registers->addend_pitch = addend.row_stride;
  return addend.column_stride == 1;
}
