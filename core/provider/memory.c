/* Registered memory: mapped once here, so that an engine sees only addresses. */
#include "provider.h"

static void clean_up(void *object) {
  qp_memory *memory = object;
  if (memory->mapping.data) qp_platform_unmap(&memory->mapping);
}

static qp_code locate(qp_memory *memory, const Qnn_MemDescriptor_t *descriptor, int32_t *fd) {
  const QnnMemHtp_Descriptor_t *htp = descriptor->customInfo;
  switch (descriptor->memType) {
    case QNN_MEM_TYPE_ION: *fd = descriptor->ionInfo.fd; return QNN_SUCCESS;
    case QNN_MEM_TYPE_DMA_BUF: *fd = descriptor->dmaBufInfo.fd; return QNN_SUCCESS;
    case QNN_MEM_TYPE_CUSTOM:
      if (!htp) return qp_null_argument(memory, QNN_MEM_ERROR_INVALID_ARGUMENT, "customInfo");
      if (htp->type != QNN_HTP_MEM_SHARED_BUFFER) break;
      *fd = htp->sharedBufferConfig.fd;
      memory->offset = htp->sharedBufferConfig.offset;
      if (memory->offset <= htp->size && memory->size <= htp->size - memory->offset) return QNN_SUCCESS;
      return qp_fail(memory, QNN_MEM_ERROR_INVALID_SHAPE, "%U bytes at offset %U do not fit in a shared buffer of %U.",
                     memory->size, memory->offset, htp->size);
    default: break;
  }
  return qp_fail(memory, QNN_MEM_ERROR_UNSUPPORTED_MEMTYPE,
                 "Memory must be ION, DMA_BUF, or CUSTOM with an HTP shared buffer.");
}

static bool is_registered(const qp_memory *memory) {
  bool found = false;
  for (qp_memory *other = NULL; (other = qp_next_child(memory->object.parent, QP_MEMORY, other));)
    found |= other->offset == memory->offset && other->mapping.identity[0] == memory->mapping.identity[0] &&
             other->mapping.identity[1] == memory->mapping.identity[1];
  return found;
}

static qp_code map(qp_memory *memory, const Qnn_MemDescriptor_t *descriptor) {
  const Qnn_MemShape_t *shape = &descriptor->memShape;
  uint32_t element = qp_element_size(memory->type = descriptor->dataType);
  if (!element)
    return qp_fail(memory, QNN_MEM_ERROR_INVALID_ARGUMENT, "The memory's dataType is not one that a tensor can have.");
  if (!shape->numDim || shape->dimSize) memory->size = qp_byte_size(memory->type, shape->numDim, shape->dimSize);
  if (!memory->size || memory->size > SIZE_MAX / 2)
    return qp_fail(memory, QNN_MEM_ERROR_INVALID_SHAPE, "The memory's shape is missing, empty or too large.");

  int32_t fd = QNN_MEM_INVALID_FD;
  qp_code code = locate(memory, descriptor, &fd);
  if (code) return code;
  if (fd < 0) return qp_fail(memory, QNN_MEM_ERROR_INVALID_ARGUMENT, "The memory has no file descriptor.");
  if (memory->offset % element)
    return qp_fail(memory, QNN_MEM_ERROR_INVALID_ARGUMENT, "Offset %U is misaligned: make it a multiple of %u.",
                   memory->offset, element);
  if ((code = qp_platform_map(fd, memory->offset, memory->size, &memory->mapping)))
    return qp_fail(
        memory, code, "Descriptor %u cannot give %U bytes at offset %U: %s.", fd, memory->size, memory->offset,
        code == QNN_MEM_ERROR_INVALID_SHAPE ? "it is too small" : "it is not open, or not shared writable memory");
  if (!is_registered(memory)) return QNN_SUCCESS;
  return qp_fail(memory, QNN_MEM_ERROR_ALREADY_REGISTERED,
                 "Descriptor %u at offset %U is registered already: use that handle.", fd, memory->offset);
}

static qp_code register_one(qp_context *context, const Qnn_MemDescriptor_t *descriptor, Qnn_MemHandle_t *handle) {
  qp_memory *memory = qp_new(QP_MEMORY, sizeof *memory, &context->object, clean_up);
  if (!memory) return qp_out_of_memory(context);
  qp_code code = map(memory, descriptor);
  if (!code) return qp_publish(&memory->object, handle);
  qp_discard(&memory->object);
  return code;
}

Qnn_ErrorHandle_t qp_memRegister(Qnn_ContextHandle_t context_handle, const Qnn_MemDescriptor_t *descriptors,
                                 uint32_t count, Qnn_MemHandle_t *handles) {
  for (uint32_t i = 0; handles && i < count; i++) handles[i] = NULL;
  if (!descriptors || !handles)
    return qp_null_argument(NULL, QNN_MEM_ERROR_INVALID_ARGUMENT, "the descriptors or the handles");
  qp_context *context = qp_hold(context_handle, QP_CONTEXT);
  if (!context) return qp_bad_handle(QNN_MEM_ERROR_INVALID_HANDLE, QP_CONTEXT);
  qp_code code = QNN_SUCCESS;
  for (uint32_t i = 0; !code && i < count; i++) code = register_one(context, &descriptors[i], &handles[i]);
  for (uint32_t i = 0; code && i < count; i++) { /* all or nothing */
    qp_destroy(handles[i], QP_MEMORY);
    handles[i] = NULL;
  }
  qp_drop(context);
  return code;
}

/* Waits for the runs that use the memory. */
Qnn_ErrorHandle_t qp_memDeRegister(const Qnn_MemHandle_t *handles, uint32_t count) {
  if (!handles) return qp_null_argument(NULL, QNN_MEM_ERROR_INVALID_ARGUMENT, "the handles");
  bool all_found = true;
  for (uint32_t i = 0; i < count; i++) all_found &= qp_destroy(handles[i], QP_MEMORY);
  return all_found ? QNN_SUCCESS : qp_bad_handle(QNN_MEM_ERROR_INVALID_HANDLE, QP_MEMORY);
}
