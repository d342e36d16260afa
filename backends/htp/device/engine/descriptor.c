#define _POSIX_C_SOURCE 200809L
#include <sys/mman.h>
#include <sys/stat.h>

#include "qnnkit_execute.h"
#include "qp_engine.h"

Qnn_ErrorHandle_t qnnkit_context_from_descriptor(Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device,
                                                 const QnnContext_Config_t **config, int32_t descriptor,
                                                 uint64_t offset, uint64_t size, Qnn_ContextHandle_t *context,
                                                 Qnn_ProfileHandle_t profile) {
  for (const QnnContext_Config_t **each = config; each && *each; each++)
    if ((*each)->option == QNN_CONTEXT_CONFIG_PERSISTENT_BINARY) return QNN_CONTEXT_ERROR_INVALID_CONFIG;
  struct stat file;
  if (fstat(descriptor, &file) || offset > (uint64_t)file.st_size || size > (uint64_t)file.st_size - offset)
    return QNN_CONTEXT_ERROR_INVALID_ARGUMENT;
  size_t lead = offset % QP_LARGEST_PAGE;
  char *base = mmap(NULL, lead + size, PROT_READ, MAP_PRIVATE, descriptor, (off_t)(offset - lead));
  if (base == MAP_FAILED) return QNN_CONTEXT_ERROR_INVALID_ARGUMENT;
  const QnnInterface_t **providers;
  uint32_t count;
  QnnInterface_getProviders(&providers, &count);
  Qnn_ErrorHandle_t error = providers[0]->QNN_INTERFACE_VER_NAME.contextCreateFromBinary(
      backend, device, config, base + lead, size, context, profile);
  munmap(base, lead + size);
  return error;
}
