/* Fuzzes the emulator's end of the link. An input is a script: it picks one of the binaries in $SEEDS, the messages to
 * send, and the words to spoil in each. The system calls are stood in for, so that all of the shared memory but a
 * call's own buffers can be poisoned. */
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness.h"
#include "service.h"

enum { SLOTS = 24, SLOT_BYTES = 1 << 13, FIRST_OUT = SLOTS / 2 };

static _Alignas(QK_ALIGNMENT) char shared[SLOTS][2 * SLOT_BYTES]; /* A buffer moved by a little still meets no other. */
static qk_bytes script, file;
static const qk_stored_graph *stored;
static size_t packets_sent, true_values_left;

static ssize_t next_packet(struct msghdr *message);

static void mark(const qk_span *buffers, size_t count, void (*how)(const volatile void *, size_t)) {
  for (size_t i = 0; i < count; i++) how(buffers[i].data, buffers[i].size);
}

static qk_status call_with_own_buffers(qk_service *service, const qk_span *buffers, size_t in_count, size_t out_count) {
  for (size_t i = 0; i < in_count + out_count; i++)
    REQUIRE((uintptr_t)buffers[i].data - (uintptr_t)shared <= sizeof shared - buffers[i].size &&
            buffers[i].size <= sizeof shared);
  __asan_poison_memory_region(shared, sizeof shared);
  mark(buffers, in_count + out_count, __asan_unpoison_memory_region);
  qk_status status = qk_service_call(service, buffers, in_count, out_count);
  __asan_unpoison_memory_region(shared, sizeof shared);
  return status;
}

#define recvmsg(socket, message, flags) ((void)(socket), next_packet(message))
#define write(socket, data, size) ((void)(data), (size))
#define mmap(address, size, protection, flags, descriptor, offset) \
  ((void)(descriptor), (size) <= sizeof shared ? (void *)shared : MAP_FAILED)
#define munmap(address, size) (void)0
#define QK_LINK_HANDLES 4 /* Few enough to run out of. */
#define QK_LINK_BUFFERS SLOTS
#define qk_service_call call_with_own_buffers
#include "runner/serve.c"

static uint8_t next_byte(void) {
  if (!script.size) return 0;
  script.size--, script.data = (const uint8_t *)script.data + 1;
  return ((const uint8_t *)script.data)[-1];
}

/* Mostly the true value. */
static uint64_t spoilt(uint64_t value) {
  static const uint64_t far[] = {1 << 22,           INT32_MAX, UINT32_MAX, UINT64_C(1) << 32,
                                 UINT64_C(1) << 48, INT64_MAX, UINT64_MAX};
  if (true_values_left--) return value;
  true_values_left = next_byte();
  const uint8_t how = next_byte() % 24;
  return how < 16 ? value + how - 8 : how < 23 ? far[how - 16] : 0;
}

static qk_place place(size_t slot, size_t size) {
  size = qk_min(size, SLOT_BYTES);
  return (qk_place){spoilt(0), spoilt(slot * sizeof *shared + QK_ALIGNMENT), spoilt(size)};
}

static void *slot_data(size_t slot) { return shared[slot] + QK_ALIGNMENT; }

/* The buffers of a call, after the request and the reply. Sizes and results stay in their slots from call to call. */
static void add_buffers(uint32_t operation, size_t *ins, size_t *in_count, size_t *outs, size_t *out_count) {
  if (operation == QK_ADD_PACKAGE || operation == QK_LOAD) {
    const qk_bytes content = operation == QK_LOAD ? file : (qk_bytes){"package", 8};
    for (size_t i = 0; i < 1u + (operation == QK_ADD_PACKAGE); i++)
      memcpy(slot_data(*in_count), content.data, content.size), ins[(*in_count)++] = content.size;
    return;
  }
  uint64_t *sizes = slot_data(1), less = next_byte() % 4;
  size_t count = 0;
  for (size_t i = 0; i < stored->input_count; i++) {
    const qk_port *port = &stored->ports[i];
    size_t *bytes = &ins[QK_FIRST_INPUT + i];
    *bytes = port->element_size;
    for (size_t axis = 0; axis < port->rank; axis++)
      *bytes *= sizes[count++] = spoilt((uint64_t)port->shape[axis] - (port->size_names[axis] ? less : 0));
    memset(slot_data(QK_FIRST_INPUT + i), next_byte(), qk_min(*bytes, SLOT_BYTES));
  }
  ins[1] = count * sizeof *sizes, outs[1] = stored->output_count * sizeof(qk_result);
  outs[2] = next_byte() % 2 * 2 * stored->step_count * sizeof(uint64_t);
  for (size_t i = 0; i < stored->output_count; i++)
    outs[QK_FIRST_OUTPUT + i] = ((qk_result *)slot_data(FIRST_OUT + 1))[i].bytes;
  *in_count = operation == QK_BIND ? 2 : QK_FIRST_INPUT + stored->input_count;
  *out_count = operation == QK_BIND ? 2 : QK_FIRST_OUTPUT + stored->output_count;
}

static ssize_t next_packet(struct msghdr *message) {
  if (!script.size) return 0;
  qk_packet *head = message->msg_iov->iov_base;
  static const uint32_t opening[] = {QK_LINK_MAP, QK_LINK_OPEN, QK_LINK_CALL + QK_LOAD};
  const uint32_t choice = packets_sent < QK_COUNT_OF(opening) ? opening[packets_sent++] : next_byte() % 28,
                 operation = choice - QK_LINK_CALL;
  *head =
      (qk_packet){(uint32_t)spoilt(qk_min(choice, QK_LINK_CALL)), (uint32_t)spoilt(0), .size = spoilt(sizeof shared)};
  if (choice < QK_LINK_CALL) return (ssize_t)qk_min(spoilt(sizeof *head), sizeof *head);

  /* `lasting` stays 0: it is the caller's promise to leave the binary alone. */
  *(qk_request *)slot_data(0) = (qk_request){(uint32_t)spoilt(operation % (QK_INTERRUPT + 1)), (uint32_t)spoilt(0),
                                             next_byte() % 3, next_byte() % 2, .portable = next_byte() % 2};
  size_t ins[FIRST_OUT] = {sizeof(qk_request)}, outs[FIRST_OUT] = {sizeof(qk_reply)}, in_count = 1, out_count = 1;
  add_buffers(operation % (QK_INTERRUPT + 1), ins, &in_count, outs, &out_count);
  in_count = qk_min(spoilt(in_count), FIRST_OUT), out_count = qk_min(spoilt(out_count), FIRST_OUT);
  qk_place *places = (qk_place *)(head + 1);
  for (size_t i = 0; i < in_count; i++) *places++ = place(i, ins[i]);
  for (size_t i = 0; i < out_count; i++) *places++ = place(FIRST_OUT + i, outs[i]);
  head->in_count = (uint32_t)spoilt(in_count), head->out_count = (uint32_t)spoilt(out_count);
  return (ssize_t)qk_min(spoilt((size_t)((char *)places - (char *)head)), message->msg_iov->iov_len);
}

static void play(const uint8_t *data, size_t size) {
  static seeds all;
  if (!all.count) all = read_seeds(getenv("SEEDS"));
  script = (qk_bytes){data, size};
  size_t choice = next_byte();
  choice = (choice << 8 | next_byte()) % all.count;
  file = all.files[choice], stored = all.binaries[choice]->graphs;
  if (file.size > SLOT_BYTES || stored->input_count > FIRST_OUT - QK_FIRST_INPUT ||
      stored->output_count > FIRST_OUT - QK_FIRST_OUTPUT)
    return;
  memset(slot_data(FIRST_OUT + 1), 0, FIRST_OUT * sizeof(qk_result));
  packets_sent = 0, true_values_left = next_byte();
  qk_serve(-1);
}

/* For a run that repeats, each of libFuzzer's inputs seeds `mutant_count` scripts in place of being one. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  memset(shared, 0, sizeof shared); /* No input depends on an earlier one. */
  if (!mutant_count()) play(data, size);
  uint64_t random = qk_checksum(data, size), drawn[25];
  for (size_t i = 0; size && i < mutant_count(); i++) {
    for (size_t word = 0; word < QK_COUNT_OF(drawn); word++) drawn[word] = draw(&random);
    play((const uint8_t *)drawn, sizeof drawn);
  }
  return 0;
}
