/* The service runs on this processor, in the calling thread. */
#include "link.h"
#include "text.h"

const bool qk_link_is_local = true;

qk_link *qk_link_open(qk_reply *failure) {
  failure->status = QK_NO_MEMORY;
  QK_JOIN(failure->message, qk_status_text(QK_NO_MEMORY));
  return (qk_link *)qk_service_open();
}

void qk_link_close(qk_link *link) { qk_service_close((qk_service *)link); }

void qk_link_call(qk_link *link, const qk_span *buffers, size_t in_count, size_t out_count) {
  qk_service_call((qk_service *)link, buffers, in_count, out_count);
}
