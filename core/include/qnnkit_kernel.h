/* What an op package's C kernel compiles against. It needs no C library, so one source serves every target. */
#ifndef QNNKIT_KERNEL_H
#define QNNKIT_KERNEL_H

#include <stddef.h>
#include <stdint.h>

/* Put this before each kernel: it keeps the symbol visible, and gives it C linkage. */
#ifdef __cplusplus
#define QK_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define QK_EXPORT __attribute__((visibility("default")))
#endif

/* Later versions only add members at the end of qk_call. */
enum { QK_KERNEL_VERSION = 2, QK_MAX_RANK = 8, QK_SCRATCH_BYTES = 4096 };

/* Element types, numbered as QNN numbers them. A fixed-point tensor arrives as its stored integers. */
enum {
  QK_ABSENT = 0, /* An optional input that was left out. */
  QK_INT8 = 0x008,
  QK_INT16 = 0x016,
  QK_INT32 = 0x032,
  QK_INT64 = 0x064,
  QK_UINT8 = 0x108,
  QK_UINT16 = 0x116,
  QK_UINT32 = 0x132,
  QK_UINT64 = 0x164,
  QK_FLOAT16 = 0x216,
  QK_FLOAT32 = 0x232,
  QK_FLOAT64 = 0x264,
  QK_BOOL = 0x508
};

/* What a kernel returns. */
typedef int32_t qk_status;
enum {
  QK_OK = 0,
  QK_NOT_PRODUCED = 1, /* No output this run: the nodes that depend on it are skipped. */
  QK_INVALID = 2,      /* The tensors or parameters are not what this kernel takes. */
  QK_BAD_INDEX = 3,    /* An index in the data is out of range. */
  QK_BAD_SPARSITY = 4, /* A sparse tensor has too many elements, or one outside its shape. */
  QK_FAILED = 5
};

/* A dense, row-major tensor, aligned for its element type. Outputs overlap nothing. */
typedef struct qk_tensor {
  void *data;
  size_t count; /* Elements, not bytes. */
  uint32_t dtype;
  uint32_t rank;
  size_t shape[QK_MAX_RANK];
} qk_tensor;

/* One piece of a kernel's work. `scratch` has at least QK_SCRATCH_BYTES, and belongs to the thread that runs it. */
typedef void qk_task(void *context, size_t index, void *scratch);

typedef struct qk_call qk_call;
struct qk_call {
  uint32_t version;
  uint32_t threads;
  const qk_tensor *inputs;
  size_t input_count;
  const qk_tensor *outputs;
  size_t output_count;
  /* Parameters, in the order declared: floats in one array; integers, booleans and enums in the other.
   * A tuple gives its entries in order, and a string its UTF-8 bytes and a 0. Before its values, a parameter that may
   * be None puts 1 in `ints` if it is given and otherwise 0, and then each tuple[T, ...] in it puts its length there. */
  const int64_t *ints;
  size_t int_count;
  const float *floats;
  size_t float_count;
  /* If an output's size depends on the data: its maximum on entry. The kernel stores the actual size. */
  size_t *extent;
  /* Runs task(context, i, scratch) for each i below count on the backend's threads, and waits for them all. */
  void (*parallel)(const qk_call *call, size_t count, qk_task *task, void *context);
  /* From version 2. `qk_encoding_of`, in qnnkit_encoding.h, reads these. For each input and then each output: its number
   * of scales, its axis, the scales and the offsets. There are none if no tensor is fixed-point. */
  const float *encodings;
  size_t encoding_floats;
};

typedef qk_status qk_kernel(const qk_call *call);

#endif
