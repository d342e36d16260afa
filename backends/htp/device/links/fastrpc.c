/* The service runs on the compute DSP, in libqnnkit_skel.so, and is reached through the phone's libcdsprpc.so. */
#include "fastrpc.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "link.h"
#include "text.h"

static const char URI[] = "file:///libqnnkit_skel.so?qnnkit_skel_handle_invoke&_modver=1.0&_dom=cdsp";

enum { COMPUTE_DSP = 3, SET_THREAD_PARAMETERS = 1, ALLOW_UNSIGNED = 2, DEFAULT_PRIORITY = -1, STACK_BYTES = 256 << 10 };

struct qk_link {
  uint64_t handle;
  int (*invoke)(uint64_t handle, uint32_t scalars, const qk_span *arguments);
  int (*close)(uint64_t handle);
};

const bool qk_link_is_local = false;

static void *fail(qk_reply *reply, const char *cause, const char *detail) {
  reply->status = QK_FAILED;
  QK_JOIN(reply->message, cause, detail);
  return NULL;
}

static void *fail_with_code(qk_reply *reply, const char *cause, int code) {
  char detail[] = " (FastRPC's error 0x00000000)";
  for (size_t i = 0; i < 8; i++) detail[sizeof detail - 3 - i] = "0123456789abcdef"[(unsigned)code >> 4 * i & 15];
  return fail(reply, cause, detail);
}

static const char *why_not_opened(int code) {
  enum { CONNECTION_REFUSED = 0x72, CONNECTION_RESET = 104 };
  if (code == CONNECTION_REFUSED) return "the DSP refuses this app, or takes no unsigned code; logcat has the reason";
  if (code == CONNECTION_RESET) return "the DSP was restarted; load the context again";
  return "the DSP cannot load libqnnkit_skel.so, and logcat has the reason. It must be a real file, for this chip, in a "
         "folder of DSP_LIBRARY_PATH or, if that is unset, of ADSP_LIBRARY_PATH";
}

qk_link *qk_link_open(qk_reply *failure) {
  void *library = dlopen("libcdsprpc.so", RTLD_NOW); /* Never closed: it has threads of its own. */
  if (!library)
    return fail(failure,
                "the DSP cannot be reached; an app must declare libcdsprpc.so with uses-native-library: ", dlerror());
  int (*control)(uint32_t request, void *data, uint32_t size) = dlsym(library, "remote_session_control");
  int (*open)(const char *uri, uint64_t *handle) = dlsym(library, "remote_handle64_open");
  qk_link link = {.invoke = dlsym(library, "remote_handle64_invoke"), .close = dlsym(library, "remote_handle64_close")};
  if (!control || !open || !link.invoke || !link.close)
    return fail(failure, "this device's libcdsprpc.so is too old", "");

  /* The first is refused once the process has a session, which is then signed or unsigned already. */
  int unsigned_module[] = {COMPUTE_DSP, true}, threads[] = {COMPUTE_DSP, DEFAULT_PRIORITY, STACK_BYTES};
  control(ALLOW_UNSIGNED, unsigned_module, sizeof unsigned_module);
  control(SET_THREAD_PARAMETERS, threads, sizeof threads);
  int code = open(URI, &link.handle);
  if (code) return fail_with_code(failure, why_not_opened(code), code);
  qk_link *opened = malloc(sizeof *opened);
  if (opened) return *opened = link, opened;
  link.close(link.handle);
  return fail(failure, "there is not enough memory", "");
}

void qk_link_close(qk_link *link) {
  if (link) link->close(link->handle);
  free(link);
}

void qk_link_call(qk_link *link, const qk_span *buffers, size_t in_count, size_t out_count) {
  qk_reply *reply = buffers[in_count].data;
  if (in_count > QK_FASTRPC_BUFFERS || out_count > QK_FASTRPC_BUFFERS) {
    fail(reply, "FastRPC carries at most 253 inputs and 252 outputs", "");
    return;
  }
  int code = link->invoke(link->handle, qk_scalars(QK_METHOD_CALL, in_count, out_count), buffers);
  if (code) fail_with_code(reply, "the call to the DSP failed", code);
}
