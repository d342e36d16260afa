/* The execute-only engine behind the provider: each context is a service at the end of a link. */
#define _GNU_SOURCE
#include <sched.h>

#include "description.h"
#include "link.h"
#include "text.h"

typedef struct package {
  struct package *next;
  char *name, *path;
} package;

typedef struct backend {
  package *packages;
} backend;

typedef struct graph {
  qk_link *link;
  uint32_t number;
  QnnSystemContext_GraphInfoV1_t description;
  /* The rest is under the platform's lock. */
  uint64_t ticket; /* Of the run under way, or 0. */
  size_t interrupters;
  struct graph *next_running;
} graph;

typedef struct context {
  qk_link *link;
  size_t graph_count;
  graph graphs[];
} context;

static graph *running;

static qp_code report(qp_call *call, qp_code code, const char *subject, const char *cause) {
  QK_JOIN(call->message, subject, ": ", cause, ".");
  return code;
}

static qk_span text_span(const char *text) { return (qk_span){(void *)text, qk_length(text) + 1}; }

/* Fills in the first buffer in and the first out. */
static bool ask(qk_link *link, qk_request request, qk_reply *reply, qk_span *buffers, size_t in_count,
                size_t out_count) {
  *reply = (qk_reply){.status = QK_FAILED};
  buffers[0] = (qk_span){&request, sizeof request};
  buffers[in_count] = (qk_span){reply, sizeof *reply};
  qk_link_call(link, buffers, in_count, out_count);
  return reply->status == QK_OK;
}

static bool add_package(qk_link *link, const char *name, const char *path, qk_reply *reply) {
  return ask(link, (qk_request){.operation = QK_ADD_PACKAGE}, reply,
             (qk_span[4]){[1] = text_span(name), text_span(path)}, 3, 1);
}

static qp_code open_backend(qp_call *call, void **opened) {
  (void)call;
  return (*opened = qp_platform_allocate(sizeof(backend))) ? QNN_SUCCESS : QNN_COMMON_ERROR_MEM_ALLOC;
}

static void free_packages(package *each) {
  for (package *next; each; each = next) {
    next = each->next;
    qp_platform_free(each->name);
    qp_platform_free(each->path);
    qp_platform_free(each);
  }
}

static void release_backend(void *self) {
  free_packages(((backend *)self)->packages);
  qp_platform_free(self);
}

/* QNN's `interfaceProvider` is the package's name. */
static qp_code register_package(qp_call *call, void *owner, const char *path, const char *name) {
  qk_reply reply;
  qk_link *trial = qk_link_open(&reply);
  bool loads = trial && add_package(trial, name, path, &reply);
  qk_link_close(trial);
  if (!loads)
    return report(call, QNN_BACKEND_ERROR_OP_PACKAGE_NOT_FOUND, "The op package cannot be registered", reply.message);
  package *added = qp_platform_allocate(sizeof *added);
  if (!added || !(added->name = qk_copy_text(name)) || !(added->path = qk_copy_text(path))) {
    free_packages(added);
    return QNN_COMMON_ERROR_MEM_ALLOC;
  }
  qp_platform_lock();
  added->next = ((backend *)owner)->packages;
  ((backend *)owner)->packages = added;
  qp_platform_unlock();
  return QNN_SUCCESS;
}

static uint32_t usable_cores(void) {
  cpu_set_t allowed;
  uint32_t count = 0;
  if (sched_getaffinity(0, sizeof allowed, &allowed)) return 1;
  for (size_t core = 0; core < 8 * sizeof allowed; core++) count += CPU_ISSET(core, &allowed) != 0;
  return count;
}

static void release_context(void *released) {
  context *self = released;
  qk_link_close(self->link);
  for (size_t i = 0; i < self->graph_count; i++) qk_free_description(&self->graphs[i].description);
  qp_platform_free(self);
}

static qk_status describe_binary(qk_span file, context **described) {
  const qk_binary *binary;
  qk_status status = qk_binary_open(file.data, file.size, false, &binary);
  if (status != QK_OK) return status;
  context *self = *described = qp_platform_allocate(sizeof *self + binary->graph_count * sizeof *self->graphs);
  bool whole = self;
  for (; whole && self->graph_count < binary->graph_count; self->graph_count++)
    whole = qk_describe(&binary->graphs[self->graph_count], &self->graphs[self->graph_count].description);
  qk_binary_close(binary);
  return whole ? QK_OK : QK_NO_MEMORY;
}

static bool start_service(context *self, backend *owner, qk_span file, bool persistent, qk_reply *reply) {
  if (!(self->link = qk_link_open(reply))) return false;
  qp_platform_lock();
  const package *each = owner->packages;
  qp_platform_unlock();
  for (; each; each = each->next)
    if (!add_package(self->link, each->name, each->path, reply)) return false;
  qk_request request = {.operation = QK_LOAD, .threads = usable_cores(), .lasting = persistent && qk_link_is_local};
  return ask(self->link, request, reply, (qk_span[3]){[1] = file}, 2, 1);
}

static qp_code load_context(qp_call *call, void *owner, const qp_context_options *options, const void *binary,
                            uint64_t size, void **loaded, uint32_t *graph_count) {
  qk_span file = {(void *)binary, (size_t)size};
  context *self = NULL;
  qk_reply reply = {.status = describe_binary(file, &self)};
  QK_JOIN(reply.message, qk_status_text(reply.status));
  if (reply.status == QK_OK &&
      (options->describe_only || start_service(self, owner, file, options->persistent, &reply))) {
    *loaded = self;
    *graph_count = (uint32_t)self->graph_count;
    return QNN_SUCCESS;
  }
  if (self) release_context(self);
  qp_code code = reply.status == QK_NEWER       ? QNN_CONTEXT_ERROR_BINARY_VERSION
                 : reply.status == QK_NO_MEMORY ? QNN_COMMON_ERROR_MEM_ALLOC
                 : reply.status == QK_NO_KERNEL ? QNN_BACKEND_ERROR_OP_PACKAGE_NOT_FOUND
                                                : QNN_CONTEXT_ERROR_CREATE_FROM_BINARY;
  return report(call, code, "The context binary cannot be loaded", reply.message);
}

static qp_code loaded_graph(qp_call *call, void *owner, uint32_t index, void **found) {
  (void)call;
  graph *self = *found = &((context *)owner)->graphs[index];
  self->link = ((context *)owner)->link;
  self->number = index;
  return QNN_SUCCESS;
}

static qp_code describe_graph(qp_call *call, void *self, QnnSystemContext_GraphInfoV1_t *description) {
  (void)call;
  *description = ((graph *)self)->description;
  return QNN_SUCCESS;
}

static uint64_t ticket_of(uint64_t run_number) { return run_number + 1; }

/* A graph serves one run at a time. False: this one was aborted while it waited. */
static bool take_turn(graph *self, const qp_run *run) {
  qp_platform_lock();
  while (self->ticket && !run->aborted) qp_platform_wait();
  bool taken = !run->aborted;
  if (taken) {
    self->ticket = ticket_of(run->number);
    self->next_running = running;
    running = self;
  }
  qp_platform_unlock();
  return taken;
}

static void end_turn(graph *self) {
  qp_platform_lock();
  while (self->interrupters) qp_platform_wait();
  graph **place = &running;
  while (*place != self) place = &(*place)->next_running;
  *place = self->next_running;
  self->ticket = 0;
  qp_platform_wake();
  qp_platform_unlock();
}

static void interrupt(uint64_t run_number) {
  qp_platform_lock();
  graph *found = running;
  while (found && found->ticket != ticket_of(run_number)) found = found->next_running;
  if (found) {
    found->interrupters++;
    qp_platform_unlock();
    qk_request request = {.operation = QK_INTERRUPT, .graph = found->number, .ticket = ticket_of(run_number)};
    ask(found->link, request, &(qk_reply){0}, (qk_span[2]){0}, 1, 1);
    qp_platform_lock();
    found->interrupters--;
  }
  qp_platform_wake();
  qp_platform_unlock();
}

static qp_code code_of_run(qk_status status, const qp_run *run) {
  switch (status) {
    case QK_OK: return QNN_SUCCESS;
    case QK_NOT_PRODUCED: return QNN_GRAPH_ERROR_EARLY_TERMINATION;
    case QK_PAUSED: return run->aborted ? QNN_GRAPH_ERROR_ABORTED : QNN_GRAPH_ERROR_TIMED_OUT;
    case QK_BAD_INDEX: return QNN_GRAPH_ERROR_INVALID_TENSOR;
    case QK_BAD_SPARSITY: return QNN_GRAPH_ERROR_TENSOR_SPARSITY;
    case QK_BAD_SHAPE:
    case QK_GUARD_FAILED: return QNN_GRAPH_ERROR_DYNAMIC_TENSOR_SHAPE;
    case QK_NO_MEMORY: return QNN_COMMON_ERROR_MEM_ALLOC;
    default: return QNN_COMMON_ERROR_GENERAL;
  }
}

static void call_run(graph *self, qp_run *run, uint64_t time_limit_us, qk_reply *reply) {
  size_t inputs = self->description.numGraphInputs, outputs = self->description.numGraphOutputs, size_count = 0;
  size_t in_count = QK_FIRST_INPUT + inputs, out_count = QK_FIRST_OUTPUT + outputs;
  qk_span *in = qp_platform_allocate((in_count + out_count) * sizeof *in + (inputs + outputs) * sizeof(qk_result));
  if (!in) {
    reply->status = QK_NO_MEMORY;
    return;
  }
  qk_span *out = in + in_count;
  qk_result *results = (qk_result *)(out + out_count);
  uint64_t *sizes = (uint64_t *)(results + outputs);
  for (size_t i = 0; i < inputs; i++) {
    in[QK_FIRST_INPUT + i] = (qk_span){run->inputs[i].data, (size_t)run->inputs[i].capacity};
    for (size_t axis = 0; axis < self->description.graphInputs[i].v2.rank; axis++)
      sizes[size_count++] = run->inputs[i].dimensions[axis];
  }
  for (size_t i = 0; i < outputs; i++)
    out[QK_FIRST_OUTPUT + i] = (qk_span){run->outputs[i].data, (size_t)run->outputs[i].capacity};
  in[1] = (qk_span){sizes, size_count * sizeof *sizes};
  out[1] = (qk_span){results, outputs * sizeof *results};
  qk_request request = {
      .operation = QK_RUN, .graph = self->number, .ticket = run->abortable ? ticket_of(run->number) : 0};
  if (__builtin_mul_overflow(time_limit_us, 1000, &request.time_limit_ns)) request.time_limit_ns = 0;
  bool ended = ask(self->link, request, reply, in, in_count, out_count) || reply->status == QK_NOT_PRODUCED;
  for (size_t i = 0; ended && i < outputs; i++) {
    run->outputs[i].produced = results[i].produced;
    for (size_t axis = 0; axis < QK_MAX_RANK; axis++)
      run->outputs[i].dimensions[axis] = (uint32_t)results[i].shape[axis];
  }
  qp_platform_free(in);
}

static qp_code execute(qp_run *run, void *target) {
  graph *self = target;
  uint64_t called = qp_platform_now_us();
  qk_reply reply = {.status = QK_PAUSED};
  if (take_turn(self, run)) {
    uint64_t waited = qp_platform_now_us() - called;
    if (!run->timeout_us || waited < run->timeout_us)
      call_run(self, run, run->timeout_us ? run->timeout_us - waited : 0, &reply);
    end_turn(self);
  }
  qp_code code = code_of_run(reply.status, run);
  const char *cause = reply.status != QK_PAUSED ? reply.message
                      : run->aborted            ? "its signal was triggered"
                                                : "its time ran out";
  return code ? report(&run->call, code, "The run did not finish", cause) : code;
}

static bool has_capability(QnnProperty_Key_t key) {
  return key != QNN_PROPERTY_TENSOR_SUPPORT_QUANTIZATION_ENCODING_BLOCK;
}

const qp_engine *qp_start_engine(qp_call *call) {
  (void)call;
  static const qp_engine engine = {
      .open_backend = open_backend,
      .load_context = load_context,
      .loaded_graph = loaded_graph,
      .describe_graph = describe_graph,
      .execute = execute,
      .has_capability = has_capability,
      .release_context = release_context,
      .release_backend = release_backend,
      .interrupt = interrupt,
      .register_package = register_package,
  };
  return &engine;
}
