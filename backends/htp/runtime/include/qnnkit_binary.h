/* Opens qnnkit's context binaries. docs/file-format.md specifies them. */
#ifndef QNNKIT_BINARY_H
#define QNNKIT_BINARY_H

#include "qnnkit_runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum {
  QK_BINARY_VERSION = 2, /* The newest version of the format that this runtime reads. */
  QK_BINARY_ALIGNMENT = 64
};

/* Why a file is refused, besides QK_MALFORMED and QK_NO_MEMORY. */
enum {
  QK_FOREIGN = 32,   /* It is not one of qnnkit's context binaries. */
  QK_NEWER = 33,     /* Its format is newer than this runtime's. */
  QK_TRUNCATED = 34, /* Its end is missing. */
  QK_ALTERED = 35,   /* A checksum does not match. */
  QK_NO_KERNEL = 36  /* A graph needs a kernel that is not at hand. */
};

/* real = (stored + offset) * scale */
typedef struct qk_encoding {
  double scale;
  int64_t offset;
} qk_encoding;

/* A graph's input or output. */
typedef struct qk_port {
  const char *name;
  uint32_t dtype;        /* QNN's type, which may be a fixed-point one. */
  uint32_t element_size; /* Bytes. */
  uint32_t rank;
  int32_t encoding_axis; /* -1 unless each index along an axis has its own encoding. */
  size_t encoding_count;
  const qk_encoding *encodings;
  int64_t shape[QK_MAX_RANK];          /* For a dynamic axis its maximum, or -1 if it has none. */
  const char *size_names[QK_MAX_RANK]; /* NULL for a fixed axis. */
} qk_port;

typedef struct qk_kernel_name {
  const char *package; /* Empty for a built-in primitive. */
  const char *name;
} qk_kernel_name;

typedef struct qk_step_name {
  const char *node;
  size_t kernel; /* Among its graph's. */
} qk_step_name;

typedef struct qk_stored_graph {
  const char *name;
  size_t input_count, output_count;
  const qk_port *ports; /* The inputs, then the outputs. */
  size_t kernel_count;
  const qk_kernel_name *kernels;
  size_t step_count;
  const qk_step_name *steps;
  size_t guard_count;
  const char *const *guards; /* What it means when each fails. */
  size_t constant_count;
  const qk_bytes *constants;
  size_t word_count;
  const int64_t *words;
} qk_stored_graph;

typedef struct qk_binary {
  uint32_t version;
  const char *producer;
  size_t weight_bytes;
  size_t graph_count;
  const qk_stored_graph *graphs;
} qk_binary;

/* Checks all of a file. Its bytes must outlive the result, unless `copy` is set. Those that are not aligned to
 * QK_BINARY_ALIGNMENT are always copied. */
qk_status qk_binary_open(const void *data, size_t size, bool copy, const qk_binary **binary);

/* Its graphs must be closed first. */
void qk_binary_close(const qk_binary *binary);

/* Gives an op package's kernel, or NULL. */
typedef qk_kernel *qk_kernel_finder(void *context, const qk_kernel_name *name);

typedef struct qk_load_options {
  qk_pool *pool;
  size_t isa;
  qk_kernel_finder *find_kernel;
  void *context; /* For find_kernel. */
} qk_load_options;

/* Makes a stored graph ready to bind. `options` may be zeroed or NULL. With QK_NO_KERNEL, `missing` (if it is not NULL)
 * is set to the kernel's name. */
qk_status qk_graph_load(const qk_stored_graph *stored, const qk_load_options *options, qk_graph **graph,
                        const qk_kernel_name **missing);

/* What any status means, as a clause. */
const char *qk_status_text(qk_status status);

/* The format's checksum: XXH64 with a seed of 0. */
uint64_t qk_checksum(const void *data, size_t size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
