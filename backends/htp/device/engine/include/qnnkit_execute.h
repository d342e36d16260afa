/* What the execute-only libraries, libqnnkit_cpu.so and libqnnkit_dsp.so, export beside QNN's interface. */
#ifndef QNNKIT_EXECUTE_H
#define QNNKIT_EXECUTE_H

#include "qnn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As contextCreateFromBinary, for `size` bytes at any offset of a descriptor, such as AAsset_openFileDescriptor64
 * gives. The descriptor may be closed afterwards. `config` must not ask for a persistent binary. */
__attribute__((visibility("default"))) Qnn_ErrorHandle_t qnnkit_context_from_descriptor(
    Qnn_BackendHandle_t backend, Qnn_DeviceHandle_t device, const QnnContext_Config_t **config, int32_t descriptor,
    uint64_t offset, uint64_t size, Qnn_ContextHandle_t *context, Qnn_ProfileHandle_t profile);

#ifdef __cplusplus
}
#endif
#endif
