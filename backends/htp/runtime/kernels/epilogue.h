/* An elementwise program with its operands. It is all of `map`, and the last stage of the arithmetic primitives,
 * which hand it their float32 results a tile at a time, while those are still in the cache. */
#ifndef QK_EPILOGUE_H
#define QK_EPILOGUE_H

#include "strided.h"

/* Parameters: the space; the operand count; for each operand its source and, unless that is QK_OPERAND_RESULT, its
 * strides; the instruction count; the instructions. */
typedef struct qk_epilogue {
  const qk_isa *isa;
  qk_space space;
  size_t operand_count;
  unsigned result_operands; /* A bit for each. */
  qk_strided operands[QK_MAX_OPERANDS];
  qk_program program;
} qk_epilogue;

/* A part of one batch of a space. */
typedef struct qk_region {
  size_t batch, row, column, rows, columns;
} qk_region;

/* `out` is the dense tensor that the epilogue will fill, or NULL if its results stay in scratch memory, as float32. */
void qk_read_epilogue(qk_reader *reader, const qk_call *call, const qk_tensor *out, qk_epilogue *epilogue);

/* Where a region lies in the dense output. */
qk_view qk_dense_view(const qk_tensor *out, const qk_space *space, const qk_region *region);

/* Computes a region into `out`, given the primitive's results for it. */
void qk_run_epilogue(const qk_epilogue *epilogue, const qk_region *region, const float *results, size_t pitch,
                     qk_view out, qk_scratch *scratch);

/* Whether a region's epilogue has the simple form of a qk_register_epilogue, which is then filled in. */
bool qk_fits_in_registers(const qk_epilogue *epilogue, const qk_region *region, qk_view out,
                          qk_register_epilogue *registers);

#endif
