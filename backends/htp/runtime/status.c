/* Statuses in words, for programs that have no Python to explain them. */
#include "qnnkit_binary.h"

const char *qk_status_text(qk_status status) {
  switch (status) {
    case QK_OK: return "it succeeded";
    case QK_NOT_PRODUCED: return "an op ended the run early";
    case QK_INVALID: return "a kernel does not take these tensors or parameters";
    case QK_BAD_INDEX: return "an index is out of range";
    case QK_BAD_SPARSITY: return "a sparse tensor has too many elements, or one outside its shape";
    case QK_PAUSED: return "the run is paused";
    case QK_HOST_STEP: return "a step has no kernel";
    case QK_MALFORMED: return "its checksums match, but its contents are not valid";
    case QK_BAD_SHAPE: return "the inputs' shapes do not fit the graph";
    case QK_GUARD_FAILED: return "the inputs' sizes break one of the graph's conditions";
    case QK_NO_MEMORY: return "there is not enough memory";
    case QK_FOREIGN: return "it is not one of qnnkit's context binaries";
    case QK_NEWER: return "its format is newer than this release of qnnkit reads";
    case QK_TRUNCATED: return "it is truncated";
    case QK_ALTERED: return "it was altered after it was written, so a checksum does not match";
    case QK_NO_KERNEL: return "it needs a kernel that is not at hand";
    default: return "a kernel reported a failure";
  }
}
