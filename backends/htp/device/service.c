/* Answers the messages of qk_messages.h, trusting none of their sizes. */
#define _GNU_SOURCE
#include "service.h"

#include <dlfcn.h>

#include "plan.h"
#include "platform.h"
#include "text.h"

_Static_assert(QK_COUNT_OF((qk_result){0}.shape) == QK_MAX_RANK, "a result holds any shape");

enum { INTERRUPT_CHECK_NS = 1000 * 1000 };

typedef struct package {
  struct package *next;
  void *library;
  char name[];
} package;

typedef struct served_graph {
  const qk_stored_graph *stored;
  qk_graph *graph;
  bool bound;
  size_t size_count;
  size_t *sizes;
  size_t *output_bytes; /* At their largest. */
  void **buffers;
  uint64_t interrupted_ticket;
} served_graph;

struct qk_service {
  package *packages;
  const qk_binary *binary;
  qk_pool *pool;
  served_graph *graphs;
};

typedef struct call {
  qk_request request;
  qk_reply reply;
  const qk_span *in, *out;
  size_t in_count, out_count;
} call;

#define SAY(call, ...) QK_JOIN((call)->reply.message, __VA_ARGS__)

static qk_status bad_message(call *c) {
  SAY(c, "the runtime got a message that it does not understand; its libraries may come from different releases");
  return QK_INVALID;
}

static bool is_text(qk_span span) { return span.size && ((const char *)span.data)[span.size - 1] == 0; }

static qk_status add_package(qk_service *service, call *c) {
  if (c->in_count != 3 || !is_text(c->in[1]) || !is_text(c->in[2])) return bad_message(c);
  package *added = qk_allocate(sizeof *added + c->in[1].size);
  if (!added) return QK_NO_MEMORY;
  if (!(added->library = dlopen(c->in[2].data, RTLD_NOW))) {
    SAY(c, "the library of op package '", c->in[1].data, "' cannot be loaded: ", dlerror());
    qk_free(added);
    return QK_NO_KERNEL;
  }
  qk_copy(added->name, c->in[1].data, c->in[1].size);
  added->next = service->packages;
  service->packages = added;
  return QK_OK;
}

/* dlsym also searches a library's dependencies, so a file could otherwise have any function of libc called. */
static void *own_symbol(void *library, const char *name) {
  void *symbol = dlsym(library, name);
#ifndef __hexagon__ /* There, packages are linked with no dependencies. */
  Dl_info place;
  void *owner = symbol && dladdr(symbol, &place) ? dlopen(place.dli_fname, RTLD_NOW) : NULL;
  if (owner) dlclose(owner);
  if (owner != library) return NULL;
#endif
  return symbol;
}

static qk_kernel *find_kernel(void *service, const qk_kernel_name *name) {
  void *found = NULL;
  for (const package *each = ((qk_service *)service)->packages; each && !found; each = each->next)
    if (qk_same_text(each->name, name->package)) found = own_symbol(each->library, name->name);
  return (qk_kernel *)found;
}

static qk_status open_graph(served_graph *served, const qk_load_options *options, call *c) {
  const qk_stored_graph *stored = served->stored;
  for (size_t i = 0; i < stored->input_count; i++) served->size_count += stored->ports[i].rank;
  served->sizes = qk_allocate_array(served->size_count, sizeof *served->sizes);
  served->buffers = qk_allocate_array(stored->input_count + stored->output_count, sizeof *served->buffers);
  served->output_bytes = qk_allocate_array(stored->output_count, sizeof *served->output_bytes);
  if (!served->sizes || !served->buffers || !served->output_bytes) return QK_NO_MEMORY;
  const qk_kernel_name *missing;
  qk_status status = qk_graph_load(stored, options, &served->graph, &missing);
  if (status != QK_NO_KERNEL) return status;
  if (*missing->package) SAY(c, "it needs the kernel '", missing->name, "' of the op package '", missing->package, "'");
  else SAY(c, "it needs the kernel '", missing->name, "', which a newer release of qnnkit has");
  return *missing->package ? QK_NO_KERNEL : QK_NEWER;
}

static qk_status load(qk_service *service, call *c) {
  if (c->in_count != 2 || service->binary) return bad_message(c);
  qk_status status = qk_binary_open(c->in[1].data, c->in[1].size, !c->request.lasting, &service->binary);
  if (status != QK_OK) return status;
  service->pool = qk_pool_create(c->request.threads);
  service->graphs = qk_allocate_array(service->binary->graph_count, sizeof *service->graphs);
  if (!service->pool || !service->graphs) return QK_NO_MEMORY;
  qk_load_options options = {.pool = service->pool, .find_kernel = find_kernel, .context = service};
  while (c->request.portable && qk_isa_name(options.isa + 1)) options.isa++;
  for (size_t i = 0; i < service->binary->graph_count && status == QK_OK; i++) {
    service->graphs[i].stored = &service->binary->graphs[i];
    status = open_graph(&service->graphs[i], &options, c);
  }
  return status;
}

static size_t bytes_of(const qk_tensor *tensor) { return tensor->count * qk_element_size(tensor->dtype); }

static qk_status bind(served_graph *served, call *c) {
  if (c->in_count < 2 || c->out_count < 2 || c->in[1].size != served->size_count * sizeof(uint64_t) ||
      c->out[1].size != served->stored->output_count * sizeof(qk_result))
    return bad_message(c);
  for (size_t i = 0; i < served->size_count; i++) {
    uint64_t size;
    qk_copy(&size, (const char *)c->in[1].data + i * sizeof size, sizeof size);
    served->bound &= served->sizes[i] == size;
    served->sizes[i] = size > (uint64_t)QK_SIZE_LIMIT ? SIZE_MAX : (size_t)size;
  }
  if (served->bound && c->request.operation != QK_BIND) return QK_OK;
  qk_status status = qk_graph_bind(served->graph, served->sizes, served->size_count);
  served->bound = status == QK_OK;
  for (size_t i = 0; served->bound && i < served->stored->output_count; i++)
    served->output_bytes[i] = bytes_of(qk_graph_output(served->graph, i));
  return status;
}

static void report_results(const served_graph *served, call *c) {
  for (size_t i = 0; i < served->stored->output_count; i++) {
    const qk_tensor *tensor = qk_graph_output(served->graph, i);
    qk_result result = {.produced = qk_graph_produced(served->graph, i), .bytes = bytes_of(tensor)};
    for (size_t axis = 0; axis < tensor->rank; axis++) result.shape[axis] = tensor->shape[axis];
    qk_copy((char *)c->out[1].data + i * sizeof result, &result, sizeof result);
  }
}

static qk_status take_buffers(served_graph *served, call *c) {
  const qk_stored_graph *stored = served->stored;
  if (c->in_count != QK_FIRST_INPUT + stored->input_count || c->out_count != QK_FIRST_OUTPUT + stored->output_count ||
      (c->out[2].size &&
       (c->out[2].size != 2 * stored->step_count * sizeof(uint64_t) || (uintptr_t)c->out[2].data % 8)))
    return bad_message(c);
  const size_t *sizes = served->sizes;
  for (size_t i = 0; i < stored->input_count + stored->output_count; i++) {
    const qk_port *port = &stored->ports[i];
    bool is_input = i < stored->input_count;
    qk_span span = is_input ? c->in[QK_FIRST_INPUT + i] : c->out[QK_FIRST_OUTPUT + i - stored->input_count];
    size_t bytes = is_input ? port->element_size : served->output_bytes[i - stored->input_count];
    for (size_t axis = 0; is_input && axis < port->rank; axis++) bytes *= *sizes++;
    if (span.size < bytes || (uintptr_t)span.data % port->element_size) {
      SAY(c, "the buffer of tensor '", port->name, "' is too small for this run's sizes, or misaligned");
      return QK_BAD_SHAPE;
    }
    if (c->request.operation == QK_RESUME && served->buffers[i] != span.data) return bad_message(c);
    served->buffers[i] = span.data;
  }
  return QK_OK;
}

static qk_status run(served_graph *served, call *c) {
  const qk_request *request = &c->request;
  uint64_t limit = request->time_limit_ns, start = limit ? qk_now_ns() : 0;
  qk_run_options options = {.time_slice_ns = limit, .timings = c->out[2].size ? c->out[2].data : NULL};
  if (request->ticket && (!limit || limit > INTERRUPT_CHECK_NS)) options.time_slice_ns = INTERRUPT_CHECK_NS;
  qk_status status = request->operation == QK_RUN ? qk_graph_run(served->graph, served->buffers, &options)
                                                  : qk_graph_resume(served->graph, QK_OK, &options);
  while (status == QK_PAUSED && request->ticket && (!limit || qk_now_ns() - start < limit) &&
         __atomic_load_n(&served->interrupted_ticket, __ATOMIC_RELAXED) != request->ticket)
    status = qk_graph_resume(served->graph, QK_OK, &options);
  return status;
}

static qk_status serve_graph(served_graph *served, call *c) {
  qk_status status = bind(served, c);
  if (status == QK_OK && c->request.operation != QK_BIND && (status = take_buffers(served, c)) == QK_OK)
    status = run(served, c);
  size_t position = qk_graph_position(served->graph);
  c->reply.position = (uint32_t)position;
  if (status == QK_OK || status == QK_NOT_PRODUCED) report_results(served, c);
  else if (status == QK_GUARD_FAILED) SAY(c, served->stored->guards[position]);
  else if (status <= QK_FAILED && !*c->reply.message && position < served->stored->step_count)
    SAY(c, "node '", served->stored->steps[position].node, "' failed: ", qk_status_text(status));
  return status;
}

static qk_status dispatch(qk_service *service, call *c) {
  if (c->request.operation == QK_ADD_PACKAGE) return add_package(service, c);
  if (c->request.operation == QK_LOAD) return load(service, c);
  if (c->request.operation > QK_INTERRUPT || !service->graphs || c->request.graph >= service->binary->graph_count)
    return bad_message(c);
  served_graph *served = &service->graphs[c->request.graph];
  if (!served->graph) return bad_message(c);
  if (c->request.operation != QK_INTERRUPT) return serve_graph(served, c);
  __atomic_store_n(&served->interrupted_ticket, c->request.ticket, __ATOMIC_RELAXED);
  return QK_OK;
}

qk_status qk_service_call(qk_service *service, const qk_span *buffers, size_t in_count, size_t out_count) {
  call c = {.in = buffers, .out = buffers + in_count, .in_count = in_count, .out_count = out_count};
  if (!in_count || !out_count || c.in[0].size != sizeof c.request || c.out[0].size != sizeof c.reply) return QK_INVALID;
  qk_copy(&c.request, c.in[0].data, sizeof c.request);
  c.reply.status = dispatch(service, &c);
  if (c.reply.status != QK_OK && !*c.reply.message) SAY(&c, qk_status_text(c.reply.status));
  qk_copy(c.out[0].data, &c.reply, sizeof c.reply);
  return c.reply.status;
}

qk_service *qk_service_open(void) { return qk_allocate_array(1, sizeof(qk_service)); }

void qk_service_close(qk_service *service) {
  if (!service) return;
  for (size_t i = 0; service->graphs && i < service->binary->graph_count; i++) {
    qk_graph_close(service->graphs[i].graph);
    qk_free(service->graphs[i].sizes);
    qk_free(service->graphs[i].output_bytes);
    qk_free(service->graphs[i].buffers);
  }
  qk_free(service->graphs);
  qk_pool_destroy(service->pool);
  qk_binary_close(service->binary);
  for (package *each = service->packages, *next; each; each = next) {
    next = each->next;
    dlclose(each->library);
    qk_free(each);
  }
  qk_free(service);
}
