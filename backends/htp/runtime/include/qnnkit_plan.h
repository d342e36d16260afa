/* The numbers that a plan is written in. Python reads them from here. Stored plans depend on them: only append. */
#ifndef QNNKIT_PLAN_H
#define QNNKIT_PLAN_H

/* Sizes are expressions over the inputs' shapes. Each entry is (function, a, b), and reads only earlier entries. */
enum {
  QK_SIZE_CONSTANT, /* a */
  QK_SIZE_INPUT,    /* The a-th size given to qk_graph_bind. */
  QK_SIZE_EXTENT,   /* Found in the data by step b; at most entry a. */
  QK_SIZE_ADD,
  QK_SIZE_MULTIPLY,
  QK_SIZE_FLOORDIV,
  QK_SIZE_MIN,
  QK_SIZE_MAX,
  QK_SIZE_BROADCAST, /* -1 where the two do not broadcast. */
  QK_SIZE_FUNCTIONS
};

/* Elementwise programs. Instruction i is (op, a, b, c, immediate) and defines value i from earlier values.
 * A value is float32, with 0 and 1 for booleans, or int64 where the op is one of QK_OP_INT_*. */
enum {
  QK_OP_LOAD,     /* Operand number `immediate`. */
  QK_OP_CONSTANT, /* The immediate holds a float32's bits. */
  QK_OP_FROM_INT, /* The immediate is the integer's type. */
  QK_OP_ROUND_TO_HALF,
  QK_OP_ADD,
  QK_OP_SUBTRACT,
  QK_OP_MULTIPLY,
  QK_OP_DIVIDE,
  QK_OP_MAX, /* NaN if either is. */
  QK_OP_MIN,
  QK_OP_POWER,
  QK_OP_FMOD,
  QK_OP_EQUAL,
  QK_OP_LESS,
  QK_OP_LESS_EQUAL,
  QK_OP_SELECT,
  QK_OP_ABS,
  QK_OP_NEGATE,
  QK_OP_FLOOR,
  QK_OP_RINT,
  QK_OP_SQRT,
  QK_OP_EXP,
  QK_OP_LOG,
  QK_OP_SIN,
  QK_OP_COS,
  QK_OP_ATAN,
  QK_OP_TANH,
  QK_OP_SIGMOID,
  QK_OP_GELU,
  QK_OP_EQUAL_INTS,
  QK_OP_LESS_INTS, /* The immediate is the integers' type. */
  QK_OP_INT_LOAD,
  QK_OP_INT_CONSTANT,
  /* From here on the immediate is the type that the result wraps to. */
  QK_OP_INT_FROM_FLOAT, /* Truncates and saturates; NaN gives 0. */
  QK_OP_INT_WRAP,
  QK_OP_INT_ADD,
  QK_OP_INT_SUBTRACT,
  QK_OP_INT_MULTIPLY,
  QK_OP_INT_DIVIDE, /* Truncates; a zero divisor gives 0. */
  QK_OP_INT_REMAINDER,
  QK_OP_INT_POWER,
  QK_OP_INT_SELECT,
  QK_OP_COUNT
};

/* An operand of a program is an input's number, or one of these. */
enum {
  QK_OPERAND_POSITION = -1, /* No tensor: the offset that would have been read is itself the value. */
  QK_OPERAND_RESULT = -2    /* The float32 result of the primitive that this program is the epilogue of. */
};

enum {
  QK_MAX_OPERANDS = 8,
  QK_MAX_INSTRUCTIONS = 48,
  QK_PANEL_WIDTH = 16, /* A matrix is stored as [columns / 16][rows][16], its last panel padded with zeros. */
  QK_MAX_HEAD = 256,   /* The widest head that `grouped_attention` takes. */
  QK_MAX_ROW = 131072  /* The longest row that `normalize` takes. */
};

enum {
  /* An 8-bit matrix is stored as [columns / 32][rows / 4][32][4], with its rows padded to a multiple of 8. A 4-bit one
   * is half as large: the high four bits of a byte belong four rows further down. */
  QK_INTEGER_PANEL = 32,
  QK_MAX_INTEGER_K = 32767,
  QK_MAX_INTEGER_TAPS = 128,      /* Of a depthwise convolution. */
  QK_MAX_INTEGER_WINDOW = 8388608 /* Of a pool. */
};

enum { QK_FOLD_SUM, QK_FOLD_PRODUCT, QK_FOLD_MAX, QK_FOLD_MIN, QK_FOLD_ARGMAX, QK_FOLD_ARGMIN, QK_FOLD_REPLACE };
enum { QK_NORM_SOFTMAX, QK_NORM_LOG_SOFTMAX, QK_NORM_LAYER, QK_NORM_RMS, QK_NORM_L2 };
enum { QK_WINDOW_WEIGHTED, QK_WINDOW_MAX, QK_WINDOW_MEAN, QK_WINDOW_MEAN_WITH_PADDING, QK_WINDOW_GROUPED };

#endif
