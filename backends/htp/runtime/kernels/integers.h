/* The integer instructions of elementwise programs. They are rarely hot, so one version serves every processor. */
#ifndef QK_INTEGERS_H
#define QK_INTEGERS_H

#include "isa.h"

static inline bool qk_yields_integer(uint32_t op) { return op >= QK_OP_INT_LOAD; }
static inline bool qk_involves_integers(uint32_t op) { return op == QK_OP_FROM_INT || op >= QK_OP_EQUAL_INTS; }

void qk_load_integers(int64_t *to, size_t pitch, const qk_view *from, size_t rows, size_t columns);
void qk_store_integers(const qk_view *to, const int64_t *from, size_t pitch, size_t rows, size_t columns);
void qk_compute_integers(const qk_instruction *instruction, qk_register *result, const void *a, const void *b,
                         const void *c, size_t count);

#endif
