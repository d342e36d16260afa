/* The one provider. It answers as an HTP, whatever its engine, since it takes the HTP's options. */
#include "provider.h"

#define SLOT(slot) .slot = qp_##slot,

static const struct {
  QnnInterface_t interface;
  void *later_slots[QP_LATER_SLOTS];
} provider = {
    .interface = {QNN_BACKEND_ID_HTP, "qnnkit", QP_API_VERSION, {{QP_CALLS(SLOT)}}},
};

QP_EXPORT Qnn_ErrorHandle_t QnnInterface_getProviders(const QnnInterface_t ***providers, uint32_t *count) {
  static const QnnInterface_t *list[] = {&provider.interface};
  if (!providers || !count) return QNN_INTERFACE_ERROR_INVALID_PARAMETER;
  *providers = list;
  *count = QP_COUNT(list);
  return QNN_SUCCESS;
}
