/* The inner loops, once for each instruction set. isa/NAME.c makes a row of this table from the templates in vector/.
 *
 * Sizes, strides and pitches count elements. A float32 row in scratch memory is padded to whole vectors, and these
 * loops may read and write its padding. They stay strictly inside tensors. */
#ifndef QK_ISA_H
#define QK_ISA_H

#include "elements.h"
#include "scratch.h"

/* A build for tests defines QK_PORTABLE_MODELS. It compiles every x86 row to AVX2, with models of what that lacks. */
#ifdef QK_PORTABLE_MODELS
#define QK_X86_TARGET(features) "avx2,fma,f16c"
#else
#define QK_X86_TARGET(features) features
#endif

/* Rows and columns within a tensor. */
typedef struct qk_view {
  void *data;
  uint32_t dtype; /* QK_ABSENT: there is no tensor, and an element's value is its offset. */
  ptrdiff_t offset, row_stride, column_stride;
} qk_view;

typedef struct qk_instruction {
  uint8_t op, a, b, c;
  bool rounds; /* It has taken over the QK_OP_ROUND_TO_HALF that was its only reader. */
  int64_t immediate;
} qk_instruction;

static inline bool qk_yields_integer(uint32_t op) { return op >= QK_OP_INT_LOAD; }
static inline bool qk_involves_integers(uint32_t op) { return op == QK_OP_FROM_INT || op >= QK_OP_EQUAL_INTS; }

typedef struct qk_program {
  size_t length;
  qk_instruction instructions[QK_MAX_INSTRUCTIONS];
  unsigned padded_operands; /* A bit for each that is float32 in scratch memory. */
  const float *table;       /* If not NULL, the result is this one's entry for the last value as a float16. */
} qk_program;

/* Whether a program ends as Quantize does: by making a float the small integer that is stored. */
static inline bool qk_ends_in_saturation(const qk_program *program, uint32_t out_dtype) {
  const qk_instruction *last = &program->instructions[program->length - 1];
  return last->op == QK_OP_INT_FROM_FLOAT && last->immediate == out_dtype && qk_is_small_integer(out_dtype);
}

enum { QK_NO_ACTIVATION, QK_HARD_SWISH, QK_SWISH, QK_GELU };

/* The commonest epilogues, which are applied to sums while they are in registers: out = float16(clamp(round(sum) +
 * addend)), with the rounding and the addend optional; or else float16(activation(round(sum))). */
typedef struct qk_register_epilogue {
  uint32_t activation;
  bool rounds;
  float lowest, highest;
  const uint16_t *addend;
  ptrdiff_t addend_pitch;
  uint16_t *out;
  size_t out_pitch;
} qk_register_epilogue;

static inline void qk_skip_rows(qk_register_epilogue *registers, size_t rows) {
  registers->out += rows * registers->out_pitch;
  if (registers->addend) registers->addend += (ptrdiff_t)rows * registers->addend_pitch;
}

static inline void qk_skip_columns(qk_register_epilogue *registers, size_t columns) {
  registers->out += columns;
  if (registers->addend) registers->addend += columns;
}

/* sums[rows][columns] = start + A[rows][K] * B[K][columns], for whole panels of columns. */
typedef struct qk_block {
  size_t rows, panels, k;
  const float *a; /* Its pitch is QK_BLOCK_PITCH. */
  const void *b;
  uint32_t b_dtype;
  size_t panel_stride;
  const void *upcoming; /* What will be read of `b` after this block, to be prefetched. */
  const float *start;
  size_t start_pitch; /* 0 repeats one row, as for a bias. */
  float *sums;
  size_t sums_pitch;
  const qk_register_epilogue *registers; /* If not NULL, it takes the sums instead. */
} qk_block;

static inline bool qk_has_weights(uint32_t mode) { return mode == QK_WINDOW_WEIGHTED || mode == QK_WINDOW_GROUPED; }

/* One place in a window: where it is in the input, and its row of weights. */
typedef struct qk_tap {
  ptrdiff_t offset;
  const float *weights;
  uint32_t member; /* Which channel of its group each output reads. */
} qk_tap;

/* Folds taps into out[pixels][channels], starting from start[pixels][channels]. */
typedef struct qk_sweep {
  uint32_t mode, group; /* The channels in a group: a power of two that divides a panel. */
  size_t pixels, channels, tap_count;
  const qk_tap *taps;
  qk_view input; /* Its rows are the pixels. */
  const float *start;
  size_t start_pitch;
  float *out;
  size_t pitch;
} qk_sweep;

enum { QK_MAX_DEPTHWISE_TAPS = 7 };

static inline bool qk_has_depthwise_loop(ptrdiff_t taps, ptrdiff_t stride) {
  return ((taps == 3 || taps == 5) && stride <= 2) || (taps == QK_MAX_DEPTHWISE_TAPS && stride == 1);
}

/* Pixels of one line of a depthwise convolution, with QK_MAX_LANES channels or more. A few more may be written. */
typedef struct qk_depthwise {
  size_t taps, stride; /* Along the line. */
  size_t pixels, channels, lines;
  const uint16_t *input; /* The start of the first of the lines that the windows cover. */
  ptrdiff_t pixel_stride, line_stride, width, origin;
  const float *weights, *bias; /* [lines][taps][pitch] and [pitch] */
  float *out;
  size_t pitch;
} qk_depthwise;

/* One integer panel of weights that stand for (stored - zero point) * scale, with both for each block of K. */
typedef struct qk_blocked_panel {
  const char *weights;
  const void *scales;  /* [blocks][QK_INTEGER_PANEL] */
  const int8_t *zeros; /* The same; or NULL, for 8 with nibbles and else 0. */
  size_t block;
  bool nibbles, half_scales;
  const char *upcoming; /* To be prefetched. */
} qk_blocked_panel;

typedef struct qk_isa {
  size_t tile_rows;   /* What `gemm` does at once. */
  bool has_big_cores; /* Its processors' cores are all alike, each with a megabyte of cache or more. */
  /* Converts to float32. It may write up to a vector past the end of each row. */
  void (*widen)(float *to, size_t pitch, const qk_view *from, size_t rows, size_t columns);
  /* Copies elements of any type unchanged, to adjacent columns. */
  void (*move)(void *to, size_t pitch, const qk_view *from, size_t rows, size_t columns);
  /* Stores a program's last value in `out`. */
  void (*evaluate)(const qk_program *program, const qk_view *operands, const qk_view *out, size_t rows, size_t columns,
                   qk_scratch *scratch);
  /* For QK_MAX_LANES columns or more. */
  void (*finish)(const qk_register_epilogue *epilogue, const float *sums, size_t pitch, size_t rows, size_t columns);
  void (*gemm)(const qk_block *block, qk_scratch *scratch);
  /* The dot product of two rows, whose padding it may change. */
  float (*dot)(float *a, float *b, size_t length);
  /* Some of a panel's rows, from a multiple of 8, as two float panels of QK_BLOCK_K rows. */
  void (*dequantize)(float *to, const qk_blocked_panel *panel, size_t first, size_t count);
  void (*sweep)(const qk_sweep *sweep);
  void (*convolve_line)(const qk_depthwise *line);
  /* In place. `constant` is softmax's beta or a norm's epsilon. */
  void (*normalize)(uint32_t norm, float constant, float *row, size_t length);
  float (*fold_row)(uint32_t fold, float *row, size_t length);
  /* totals[column] = fold(totals[column], fold of that column of the tile). */
  void (*fold_columns)(uint32_t fold, float *totals, const float *tile, size_t pitch, size_t rows, size_t columns);
  /* Carries on an argmax or argmin of each column, through rows that are numbered from `first`. The first of equals
   * wins, and NaN beats every number. */
  void (*find_in_columns)(uint32_t fold, float *best, int32_t *where, const float *tile, size_t pitch, size_t first,
                          size_t rows, size_t columns);
  /* Winograd's transforms, on whole panels of channels. Points and pixels are in row-major order. */
  void (*transform_filter)(float *points, size_t point_stride, const uint16_t *taps, size_t tap_stride, size_t count);
  void (*transform_patch)(float *const *points, size_t offset, const uint16_t *const *pixels, size_t channels);
  /* False if a result is not finite. */
  bool (*restore_patch)(float *pixels, size_t row_stride, size_t pixel_stride, const float *points, size_t point_stride,
                        const float *bias, size_t channels);
} qk_isa;

extern const qk_isa qk_isa_avx512, qk_isa_avx2, qk_isa_neon, qk_isa_hvx, qk_isa_portable;

#endif
