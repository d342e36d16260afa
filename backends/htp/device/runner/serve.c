#define _GNU_SOURCE
#include "serve.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plan.h"
#include "platform.h"
#include "service.h"

typedef struct server {
  qk_span regions[QK_LINK_HANDLES];
  qk_service *services[QK_LINK_HANDLES];
  struct {
    qk_packet head;
    qk_place places[QK_LINK_BUFFERS];
  } packet;
  qk_span buffers[QK_LINK_BUFFERS];
} server;

static uint32_t count_instruction_packets(void) {
#ifdef __hexagon__
  register uint32_t count __asm__("r0");
  __asm__ volatile(".word 0x6a14c000" : "=r"(count)); /* r0 = c20, which only the emulator has. */
  return count;
#else
  return 0;
#endif
}

static qk_answer map(server *self, int descriptor) {
  uint64_t size = self->packet.head.size;
  uint32_t handle = 0;
  while (handle < QK_LINK_HANDLES && self->regions[handle].data) handle++;
  if (handle == QK_LINK_HANDLES || size != (size_t)size) return (qk_answer){.status = QK_NO_MEMORY};
  void *data = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (data == MAP_FAILED) return (qk_answer){.status = QK_NO_MEMORY};
  self->regions[handle] = (qk_span){data, (size_t)size};
  return (qk_answer){.handle = handle};
}

static qk_answer open_service(server *self) {
  uint32_t handle = 0;
  while (handle < QK_LINK_HANDLES && self->services[handle]) handle++;
  bool opened = handle < QK_LINK_HANDLES && (self->services[handle] = qk_service_open());
  return (qk_answer){.status = opened ? QK_OK : QK_NO_MEMORY, .handle = handle};
}

static qk_answer call(server *self, size_t place_count) {
  const qk_packet *head = &self->packet.head;
  if (!self->services[head->handle] || (uint64_t)head->in_count + head->out_count != place_count)
    return (qk_answer){.status = QK_INVALID};
  for (size_t i = 0; i < place_count; i++) {
    qk_place place = self->packet.places[i];
    qk_span region = place.region < QK_LINK_HANDLES ? self->regions[place.region] : (qk_span){0};
    if (!region.data || place.offset > region.size || place.size > region.size - place.offset)
      return (qk_answer){.status = QK_INVALID};
    self->buffers[i] = (qk_span){(char *)region.data + place.offset, (size_t)place.size};
  }
  uint32_t before = count_instruction_packets();
  qk_status status = qk_service_call(self->services[head->handle], self->buffers, head->in_count, head->out_count);
  return (qk_answer){.status = status, .instruction_packets = count_instruction_packets() - before};
}

static void unmap(server *self, size_t handle) {
  if (self->regions[handle].data) munmap(self->regions[handle].data, self->regions[handle].size);
  self->regions[handle] = (qk_span){0};
}

static void close_service(server *self, size_t handle) {
  qk_service_close(self->services[handle]);
  self->services[handle] = NULL;
}

static qk_answer answer(server *self, size_t bytes, int descriptor) {
  const qk_packet *head = &self->packet.head;
  if (bytes < sizeof *head || head->handle >= QK_LINK_HANDLES) return (qk_answer){.status = QK_INVALID};
  switch (head->verb) {
    case QK_LINK_MAP: return map(self, descriptor);
    case QK_LINK_OPEN: return open_service(self);
    case QK_LINK_CALL: return call(self, (bytes - sizeof *head) / sizeof(qk_place));
    case QK_LINK_UNMAP: unmap(self, head->handle); return (qk_answer){0};
    case QK_LINK_CLOSE: close_service(self, head->handle); return (qk_answer){0};
    default: return (qk_answer){.status = QK_INVALID};
  }
}

int qk_serve(int socket) {
  server *self = qk_allocate_array(1, sizeof *self);
  if (!self) return 3;
  for (;;) {
    union {
      char room[CMSG_SPACE(sizeof(int))];
      struct cmsghdr head;
    } rights = {0};
    struct iovec body = {&self->packet, sizeof self->packet};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    ssize_t bytes = recvmsg(socket, &message, 0);
    if (bytes <= 0) break;
    int descriptor = -1;
    if (rights.head.cmsg_type == SCM_RIGHTS) qk_copy(&descriptor, CMSG_DATA(&rights.head), sizeof descriptor);
    qk_answer reply = answer(self, (size_t)bytes, descriptor);
    reply.serial = self->packet.head.serial;
    if (descriptor >= 0) close(descriptor);
    if (write(socket, &reply, sizeof reply) != sizeof reply) break;
  }
  for (size_t handle = 0; handle < QK_LINK_HANDLES; handle++) close_service(self, handle);
  qk_free(self);
  return 0;
}
