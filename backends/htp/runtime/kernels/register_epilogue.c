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

static bool loads_result(const qk_epilogue *epilogue, const qk_instruction *at) {
  return at->op == QK_OP_LOAD && epilogue->result_operands >> at->immediate & 1;
}

/* Steps back over an unrounded instruction with this constant. Any other gives NULL, and so does NULL. */
static const qk_instruction *before(const qk_epilogue *epilogue, const qk_instruction *at, uint32_t op,
                                    float constant) {
  if (!at || at->op != op || at->rounds || argument(epilogue, at->b)->op != QK_OP_CONSTANT) return NULL;
  return qk_float_from_bits((uint32_t)argument(epilogue, at->b)->immediate) == constant ? argument(epilogue, at->a)
                                                                                        : NULL;
}

static uint32_t activation_of(const qk_epilogue *e, const qk_instruction *last) {
  const qk_instruction *x = argument(e, last->a), *gate = argument(e, last->b);
  if (!loads_result(e, x) || !x->rounds) return QK_NO_ACTIVATION;
  if (last->op != QK_OP_MULTIPLY) return last->op == QK_OP_GELU ? QK_GELU : QK_NO_ACTIVATION;
  if (gate->op == QK_OP_SIGMOID && gate->rounds && argument(e, gate->a) == x) return QK_SWISH;
  const qk_instruction *clamped =
      before(e, before(e, before(e, gate, QK_OP_MULTIPLY, 1.0f / 6), QK_OP_MIN, 6), QK_OP_MAX, 0);
  return before(e, clamped, QK_OP_ADD, 3) == x ? QK_HARD_SWISH : QK_NO_ACTIVATION;
}

bool qk_fits_in_registers(const qk_epilogue *epilogue, const qk_region *region, qk_view out,
                          qk_register_epilogue *registers) {
  if (out.dtype != QK_FLOAT16) return false;
  const qk_instruction *at = &epilogue->program.instructions[epilogue->program.length - 1];
  *registers = (qk_register_epilogue){activation_of(epilogue, at), .lowest = -QK_INFINITY, .highest = QK_INFINITY,
                                      .out = (uint16_t *)out.data + out.offset, .out_pitch = (size_t)out.row_stride};
  if (registers->activation) return true;
  /* Rounding keeps order, so roundings around the clamp and the store's after it give what the store's alone does. */
  at = before_bound(epilogue, at, QK_OP_MIN, &registers->highest);
  at = before_bound(epilogue, at, QK_OP_MAX, &registers->lowest);
  if (at->op != QK_OP_ADD) return loads_result(epilogue, at);

  const bool sum_is_first = loads_result(epilogue, argument(epilogue, at->a));
  const qk_instruction *sum = argument(epilogue, sum_is_first ? at->a : at->b),
                       *other = argument(epilogue, sum_is_first ? at->b : at->a);
  if (!loads_result(epilogue, sum) || other->op != QK_OP_LOAD) return false;
  const qk_strided *operand = &epilogue->operands[other->immediate];
  if (operand->dtype != QK_FLOAT16) return false;
  qk_view addend = qk_view_at(operand, &epilogue->space, region->batch, region->row, region->column);
  registers->rounds = sum->rounds;
  registers->addend = (const uint16_t *)addend.data + addend.offset;
  registers->addend_pitch = addend.row_stride;
  return addend.column_stride == 1;
}
