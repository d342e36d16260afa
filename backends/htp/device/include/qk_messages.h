/* What is said to a runtime on another processor. Internal: both ends come from one build.
 * The structures have one layout on every target, and Python reads them from here. */
#ifndef QK_MESSAGES_H
#define QK_MESSAGES_H

#include <stdint.h>

/* A call passes buffers in and buffers out. The first in is a qk_request, and the first out a qk_reply. Then: */
enum {
  QK_ADD_PACKAGE, /* In: a package's name, and its library's path. Each ends with a NUL. */
  QK_LOAD,        /* In: a context binary. A service takes one, after its packages. */
  QK_BIND,        /* In: the inputs' sizes, as uint64. Out: a qk_result for each output, at its largest. */
  QK_RUN,         /* In: the sizes, then the inputs. Out: the results, the timings (or nothing), then the outputs. */
  QK_RESUME,      /* After QK_PAUSED, with QK_RUN's buffers at the same addresses. */
  QK_INTERRUPT    /* Pauses the run that has this ticket, now or when it starts. It may overlap other calls. */
};

enum { QK_FIRST_INPUT = 2, QK_FIRST_OUTPUT = 3 }; /* Where the tensors start among a run's buffers. */

typedef struct qk_request {
  uint32_t operation;
  uint32_t graph;
  uint64_t ticket;        /* If not 0, the run can be interrupted. */
  uint64_t time_limit_ns; /* If not 0, the run pauses after this long. */
  uint32_t threads;       /* This and the rest are for QK_LOAD. */
  uint16_t portable;      /* Use no tuned kernels. */
  uint16_t lasting;       /* The binary outlives the service, so it need not be copied. */
} qk_request;

typedef struct qk_reply {
  int32_t status;
  uint32_t position; /* As qk_graph_position. */
  char message[504];
} qk_reply;

typedef struct qk_result {
  uint64_t produced, bytes;
  uint64_t shape[8];
} qk_result;

/* The link to `qnnkit-run --serve`: one packet each way on a socket, and all data in shared memory. */
enum {
  QK_LINK_MAP,   /* Maps `size` bytes of the descriptor that comes with the packet, and answers with a region. */
  QK_LINK_UNMAP, /* A region. */
  QK_LINK_OPEN,  /* Answers with a service. */
  QK_LINK_CLOSE, /* A service. */
  QK_LINK_CALL   /* A service. The packet goes on with a qk_place for each buffer in, then each buffer out. */
};

enum { QK_LINK_HANDLES = 16384, QK_LINK_BUFFERS = 4096 };

typedef struct qk_packet {
  uint32_t verb, handle, in_count, out_count;
  uint64_t size;
  uint64_t serial; /* Its answer repeats this. */
} qk_packet;

typedef struct qk_place {
  uint64_t region, offset, size;
} qk_place;

typedef struct qk_answer {
  int32_t status;
  uint32_t handle;
  uint64_t serial;
  uint64_t instruction_packets; /* What the emulated Hexagon counted during a call; 0 elsewhere. */
} qk_answer;

#endif
