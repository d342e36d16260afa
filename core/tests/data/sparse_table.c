/* A library whose providers have hardly any calls. MAJOR is the version of the second. */
#include "qnn.h"

static Qnn_ErrorHandle_t create(Qnn_LogHandle_t logger, const QnnBackend_Config_t **config,
                                Qnn_BackendHandle_t *backend) {
  (void)logger, (void)config;
  *backend = backend;
  return 0xABCD0000; /* success, with a library's own upper bits */
}

static Qnn_ErrorHandle_t refuse(QnnProperty_Key_t key) { return (Qnn_ErrorHandle_t)key << 32 | 1000; }

static Qnn_ErrorHandle_t past_the_end(Qnn_ContextHandle_t context, Qnn_ProfileHandle_t profile) {
  (void)context, (void)profile;
  return 0;
}

Qnn_ErrorHandle_t QnnInterface_getProviders(const QnnInterface_t ***providers, uint32_t *count) {
  static const QnnInterface_t future = {.providerName = "future", .apiVersion.coreApiVersion = {3, 0, 0}};
  static const QnnInterface_t old = {
      .providerName = "old",
      .apiVersion.coreApiVersion = {MAJOR, 14, 0},
      .v2_32 = {.backendCreate = create, .propertyHasCapability = refuse, .contextFinalize = past_the_end},
  };
  static const QnnInterface_t *list[] = {&future, &old};
  *providers = list;
  *count = 2;
  return QNN_SUCCESS;
}
