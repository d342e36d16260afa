/* Recognises the tails that a product can apply in registers, reading them from their last instruction backwards. */
#include "tail.h"

static const qk_instruction *argument(const qk_tail *tail, uint8_t value) { return &tail->program.instructions[value]; }

/* Steps back over a MIN or MAX with a constant, and takes that as a bound. */
static const qk_instruction *before_bound(const qk_tail *tail, const qk_instruction *at, uint32_t op, float *bound) {
  float constant = qk_float_from_bits((uint32_t)argument(tail, at->b)->immediate);
  if (at->op != op || argument(tail, at->b)->op != QK_OP_CONSTANT || constant != constant) return at;
  *bound = constant;
  return argument(tail, at->a);
}

static const qk_instruction *before_rounding(const qk_tail *tail, const qk_instruction *at) {
  return at->op == QK_OP_ROUND_TO_HALF ? argument(tail, at->a) : at;
}

static bool loads_result(const qk_tail *tail, const qk_instruction *at) {
  return at->op == QK_OP_LOAD && tail->result_operands >> at->immediate & 1;
}

bool qk_tail_as_epilogue(const qk_tail *tail, const qk_region *region, qk_view out, qk_epilogue *epilogue) {
  if (out.dtype != QK_FLOAT16) return false;
  *epilogue = (qk_epilogue){
      false, -QK_INFINITY, QK_INFINITY, NULL, 0, (uint16_t *)out.data + out.offset, (size_t)out.row_stride};
  const qk_instruction *at = &tail->program.instructions[tail->program.length - 1];
  at = before_bound(tail, at, QK_OP_MIN, &epilogue->highest);
  at = before_bound(tail, at, QK_OP_MAX, &epilogue->lowest);
  /* Rounding keeps order, so a rounding before the clamp and the store's after it give what the store's alone does. */
  at = before_rounding(tail, at);
  if (at->op != QK_OP_ADD) return loads_result(tail, at);

  bool sum_is_first = loads_result(tail, before_rounding(tail, argument(tail, at->a)));
  const qk_instruction *sum = argument(tail, sum_is_first ? at->a : at->b),
                       *other = argument(tail, sum_is_first ? at->b : at->a);
  if (!loads_result(tail, before_rounding(tail, sum)) || other->op != QK_OP_LOAD) return false;
  const qk_strided *operand = &tail->operands[other->immediate];
  if (operand->dtype != QK_FLOAT16) return false;
  qk_view addend = qk_view_at(operand, &tail->space, region->batch, region->row, region->column);
  epilogue->rounds = sum->op == QK_OP_ROUND_TO_HALF;
  epilogue->addend = (const uint16_t *)addend.data + addend.offset;
  epilogue->addend_pitch = addend.row_stride;
  return addend.column_stride == 1;
}
