/* The DSP's entry point. A FastRPC handle is a service. */
#include "fastrpc.h"

enum { ERROR_NO_MEMORY = 2, ERROR_UNSUPPORTED = 20 }; /* FastRPC's numbers. */

QK_EXPORT int qnnkit_skel_handle_invoke(uint64_t handle, uint32_t scalars, qk_remote_argument *arguments) {
  uint32_t method = scalars >> 24 & 31, in_count = scalars >> 16 & 255, out_count = scalars >> 8 & 255;
  uint32_t handles_in = scalars >> 4 & 15, handles_out = scalars & 15;
  qk_remote_argument *handles = arguments + in_count + out_count;
  if (method == QK_METHOD_OPEN && !handles_in && handles_out == 1)
    return (handles->handle = (uintptr_t)qk_service_open()) ? 0 : ERROR_NO_MEMORY;
  if (method == QK_METHOD_CLOSE && handles_in == 1) qk_service_close((qk_service *)(uintptr_t)handles->handle);
  /* A failure travels in the reply: FastRPC copies nothing back after an error. */
  else if (method == QK_METHOD_CALL)
    qk_service_call((qk_service *)(uintptr_t)handle, &arguments->buffer, in_count, out_count);
  else return ERROR_UNSUPPORTED;
  return 0;
}
