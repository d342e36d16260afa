#include "tabulate.h"

enum { HALVES = 1 << 16 };

/* In simple instructions, roughly. */
static size_t cost_of(uint32_t op) {
  if (op == QK_OP_LOAD || op == QK_OP_CONSTANT) return 0;
  if (op == QK_OP_POWER || op == QK_OP_FMOD) return 40;
  return op == QK_OP_DIVIDE || op >= QK_OP_SQRT ? 8 : 1;
}

size_t qk_table_bytes(const qk_epilogue *map) {
  enum { LEAST_COST = 20, LEAST_ELEMENTS = 2 * HALVES };
  const qk_program *program = &map->program;
  if (map->operand_count != 1 || map->space.count < LEAST_ELEMENTS) return 0;
  size_t cost = 0;
  for (const qk_instruction *at = program->instructions; at < program->instructions + program->length; at++) {
    const bool loads_half = map->operands->dtype == QK_FLOAT16 || at->rounds;
    if (qk_involves_integers(at->op) || (at->op == QK_OP_LOAD && !loads_half)) return 0;
    cost += cost_of(at->op);
  }
  return cost >= LEAST_COST ? HALVES * sizeof(float) : 0;
}

void qk_tabulate(qk_step *step, qk_epilogue *map) {
  if (!step->state_bytes || step->state_bytes != qk_table_bytes(map)) return;
  if (!step->state_ready) {
    uint16_t *every_half = (uint16_t *)step->scratch->tile;
    for (size_t i = 0; i < HALVES; i++) every_half[i] = (uint16_t)i;
    map->isa->evaluate(&map->program, &(qk_view){every_half, QK_FLOAT16, 0, 0, 1},
                       &(qk_view){step->state, QK_FLOAT32, 0, 0, 1}, 1, HALVES, step->scratch);
    step->state_ready = true;
  }
  map->program = (qk_program){.length = 1, .instructions = {{.op = QK_OP_LOAD}}, .table = step->state};
}
