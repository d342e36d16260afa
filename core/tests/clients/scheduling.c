/* Op packages, asynchronous runs, priority, signals and threads. Runs are held at gates, never by sleeping. */
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "client.h"

static int entered[2], opened[2];

static void set_up_gates(void) {
  OK(qnn->backendRegisterOpPackage(backend, package_path, "GATES", NULL));
  CHECK(!pipe(entered) && !pipe(opened));
}

static char next_mark(void) {
  char mark;
  CHECK(read(entered[0], &mark, 1) == 1);
  return mark;
}

static void open_gate(void) { CHECK(write(opened[1], "", 1) == 1); }

/* A chain of gates, one for each mark. One marked with a capital waits to be opened. */
static relu_graph new_gates(const char *marks, const QnnGraph_Config_t **config) {
  relu_graph chain;
  OK(qnn->graphCreate(context, marks, config, &chain.graph));
  chain.y = chain.x = created(chain.graph, tensor("x", INPUT, F32, SHAPE(1)));
  for (const char *mark = marks; *mark; mark++) {
    Qnn_Tensor_t from = chain.y;
    chain.y = created(chain.graph, tensor(mark, mark[1] ? INNER : OUTPUT, F32, SHAPE(1)));
    Qnn_OpConfig_t gate = with_params(
        node("Gate", &from, 1, &chain.y, 1),
        PARAMS(number("mark", *mark), number("entered", entered[1]), number("opened", *mark < 'a' ? opened[0] : 0)));
    gate.v1.packageName = "Gates";
    OK(qnn->graphAddNode(chain.graph, gate));
  }
  OK(qnn->graphFinalize(chain.graph, NULL, NULL));
  return chain;
}

#define PRIORITY(level) CONFIG(QnnGraph_Config_t, QNN_GRAPH_CONFIG_OPTION_PRIORITY, .priority = QNN_PRIORITY_##level)

typedef struct {
  float input[1], output[1];
  Qnn_Tensor_t x, y;
  sem_t notified;
  Qnn_ErrorHandle_t error;
  pthread_t thread;
  Qnn_ContextHandle_t to_free;
} flight;

static void notify(void *parameter, Qnn_NotifyStatus_t status) {
  flight *run = parameter;
  run->error = status.error;
  run->thread = pthread_self();
  if (run->to_free) run->error = qnn->contextFree(run->to_free, NULL);
  sem_post(&run->notified);
}

static Qnn_ErrorHandle_t launch(flight *run, relu_graph graph, float value, Qnn_SignalHandle_t signal) {
  run->input[0] = value;
  run->x = HOLDING(graph.x, run->input), run->y = HOLDING(graph.y, run->output);
  sem_init(&run->notified, 0, 0);
  return qnn->graphExecuteAsync(graph.graph, &run->x, 1, &run->y, 1, NULL, signal, notify, run);
}

static Qnn_ErrorHandle_t landed(flight *run) {
  sem_wait(&run->notified);
  return run->error;
}

SCENARIO(op_packages) {
  GIVES(4004, qnn->backendRegisterOpPackage(backend, NULL, "GATES", NULL));
  GIVES(4005, qnn->backendRegisterOpPackage(backend, "/no/such/package.so", "GATES", NULL));
  GIVES(4006, qnn->backendRegisterOpPackage(backend, package_path, "DOORS", NULL));
  OK(qnn->backendRegisterOpPackage(backend, package_path, "GATES", NULL));
  GIVES(4009, qnn->backendRegisterOpPackage(backend, package_path, "GATES", NULL));
  OK(qnn->backendRegisterOpPackage(backend, "ReluFp16", "", NULL));
  GIVES(4009, qnn->backendRegisterOpPackage(backend, "librelu_fp16.so", "", "HTP"));

  Qnn_GraphHandle_t graph = new_graph("g");
  Qnn_Tensor_t x = created(graph, tensor("x", INPUT, F32, SHAPE(3))),
               y = created(graph, tensor("y", OUTPUT, F32, SHAPE(3)));
  Qnn_Param_t limit = {QNN_PARAMTYPE_SCALAR, "x_val", .scalarParam = {F32, .floatValue = 6}};
  Qnn_OpConfig_t relu6 = with_params(node("ReluX", &x, 1, &y, 1), &limit, 1);
  relu6.v1.packageName = "ReluFp16";
  OK(qnn->backendValidateOpConfig(backend, relu6));
  OK(qnn->graphAddNode(graph, relu6));
  OK(qnn->graphFinalize(graph, NULL, NULL));
  float input[] = {-1, 3, 9}, output[3];
  OK(qnn->graphExecute(graph, TENSORS(HOLDING(x, input)), TENSORS(HOLDING(y, output)), NULL, NULL));
  CHECK(SAME(output, 0, 3, 6));
}

SCENARIO(asynchronous_runs_notify) {
  CHECK(HAS(GRAPH_SUPPORT_ASYNC_EXECUTION));
  set_up_gates();
  OK(qnn->contextCreate(
      backend, NULL,
      CONFIG(QnnContext_Config_t, QNN_CONTEXT_CONFIG_ASYNC_EXECUTION_QUEUE_DEPTH, .asyncExeQueueDepth = {.depth = 2}),
      &context));
  relu_graph held = new_gates("A", NULL), passing = new_gates("b", NULL);
  flight runs[8] = {0};
  OK(launch(&runs[0], held, 7, NULL));
  CHECK(next_mark() == 'A' && sem_trywait(&runs[0].notified));
  open_gate();
  OK(landed(&runs[0]));
  CHECK(runs[0].output[0] == 7 && runs[0].y.v2.isProduced && !pthread_equal(runs[0].thread, pthread_self()));

  for (int i = 0; i < 8; i++) OK(launch(&runs[i], passing, i, NULL)); /* more than the queue holds */
  for (int i = 0; i < 8; i++) CHECK(!landed(&runs[i]) && runs[i].output[0] == i);

  relu_graph swapped = {held.graph, held.y, held.x};
  GIVES(6004, launch(&runs[0], swapped, 0, NULL));
  runs[1].to_free = context; /* from its notification, with another run behind it */
  OK(launch(&runs[1], held, 1, NULL));
  OK(launch(&runs[2], held, 2, NULL));
  open_gate(), open_gate();
  CHECK(!landed(&runs[1]) && !landed(&runs[2]) && runs[2].output[0] == 2 && sem_trywait(&runs[0].notified));
}

SCENARIO(priority) {
  CHECK(HAS(GRAPH_SUPPORT_PRIORITY_CONTROL));
  set_up_gates();
  relu_graph blocker = new_gates("B", PRIORITY(HIGH)), low = new_gates("l", PRIORITY(LOW));
  relu_graph raised = new_gates("r", PRIORITY(LOW)), normal = new_gates("n", NULL);
  flight runs[4] = {0};
  OK(launch(&runs[0], blocker, 0, NULL));
  CHECK(next_mark() == 'B');
  OK(launch(&runs[1], low, 0, NULL));
  OK(launch(&runs[2], normal, 0, NULL));
  OK(launch(&runs[3], raised, 0, NULL));
  OK(qnn->graphSetConfig(raised.graph, PRIORITY(NORMAL_HIGH)));
  GIVES(6000, qnn->graphSetConfig(raised.graph, PRIORITY(UNDEFINED)));
  open_gate();
  CHECK(next_mark() == 'r' && next_mark() == 'n' && next_mark() == 'l');
  for (int i = 0; i < 4; i++) OK(landed(&runs[i]));

  /* A graph with no priority of its own follows its context's. */
  OK(launch(&runs[0], blocker, 0, NULL));
  CHECK(next_mark() == 'B');
  OK(qnn->graphSetConfig(raised.graph, PRIORITY(NORMAL)));
  OK(launch(&runs[1], raised, 0, NULL));
  OK(launch(&runs[2], normal, 0, NULL));
  OK(qnn->contextSetConfig(
      context, CONFIG(QnnContext_Config_t, QNN_CONTEXT_CONFIG_OPTION_PRIORITY, .priority = QNN_PRIORITY_NORMAL_HIGH)));
  open_gate();
  CHECK(next_mark() == 'n' && next_mark() == 'r');
  for (int i = 0; i < 3; i++) OK(landed(&runs[i]));
}

#define ABORT CONFIG(QnnSignal_Config_t, .option = QNN_SIGNAL_CONFIG_OPTION_ABORT)
#define TIMEOUT(us) CONFIG(QnnSignal_Config_t, QNN_SIGNAL_CONFIG_OPTION_TIMEOUT, .timeoutDurationUs = us)

static void *trigger(void *signal) {
  OK(qnn->signalTrigger(signal));
  return NULL;
}

SCENARIO(signals) {
  CHECK(HAS(SIGNAL_SUPPORT_ABORT) && HAS(SIGNAL_SUPPORT_TIMEOUT));
  set_up_gates();
  Qnn_SignalHandle_t abort, timeout;
  OK(qnn->signalCreate(backend, ABORT, &abort));
  OK(qnn->signalCreate(backend, TIMEOUT(1000), &timeout));
  GIVES(9002, qnn->signalCreate(backend, (const QnnSignal_Config_t *[]){ABORT[0], TIMEOUT(1)[0], NULL}, &timeout));
  GIVES(9001, qnn->signalTrigger(abort));
  GIVES(9005, qnn->signalTrigger(timeout));

  /* Runs that wait behind a held one. */
  relu_graph held = new_gates("H", PRIORITY(HIGH));
  flight runs[3] = {0};
  OK(launch(&runs[0], held, 1, NULL));
  CHECK(next_mark() == 'H');
  OK(launch(&runs[1], held, 2, abort));
  GIVES(6030, launch(&runs[2], held, 3, abort));
  GIVES(9000, qnn->signalFree(abort));
  GIVES(9000, qnn->signalSetConfig(abort, TIMEOUT(1)));
  OK(qnn->signalTrigger(abort));
  GIVES(6031, landed(&runs[1]));
  CHECK(!runs[1].y.v2.isProduced);
  GIVES(6033, qnn->graphExecute(held.graph, &runs[1].x, 1, &runs[1].y, 1, NULL, timeout));
  open_gate();
  OK(landed(&runs[0]));

  /* A run under way. Once past its first gate it must give way to the HIGH run, which stays at its own gate. */
  relu_graph slow = new_gates("Sz", PRIORITY(LOW));
  int slow_gate = opened[1];
  CHECK(!pipe(opened));
  relu_graph urgent = new_gates("U", PRIORITY(HIGH));
  OK(launch(&runs[0], slow, 1, abort));
  CHECK(next_mark() == 'S');
  OK(launch(&runs[1], urgent, 2, NULL));
  CHECK(next_mark() == 'U');
  pthread_t thread;
  CHECK(!pthread_create(&thread, NULL, trigger, abort));
  CHECK(write(slow_gate, "", 1) == 1 && !pthread_join(thread, NULL));
  GIVES(6031, landed(&runs[0]));
  open_gate();
  OK(landed(&runs[1]));

  open_gate(); /* the signal and the graph serve again */
  OK(qnn->graphExecute(urgent.graph, &runs[1].x, 1, &runs[1].y, 1, NULL, abort));
  CHECK(next_mark() == 'U'); /* and not the aborted run's 'z' */
  OK(qnn->signalFree(abort));
}

static relu_graph shared_relu;

static void *use_the_library(void *name) {
  Qnn_ContextHandle_t own;
  Qnn_GraphHandle_t graph;
  for (int i = 0; i < 50; i++) {
    check_relu(shared_relu.graph, shared_relu.x, shared_relu.y);
    OK(qnn->graphSetConfig(shared_relu.graph, i % 2 ? PRIORITY(LOW) : PRIORITY(HIGH)));
    OK(qnn->contextCreate(backend, NULL, NULL, &own));
    GIVES(6002, qnn->graphRetrieve(own, name, &graph));
    CHECK(message_has(6002, name)); /* its own thread's, though the others fail alike */
    OK(qnn->contextFree(own, NULL));
  }
  return NULL;
}

static void *run_until_freed(void *started) {
  float input[4] = {0}, output[4];
  Qnn_ErrorHandle_t error;
  do {
    error = qnn->graphExecute(shared_relu.graph, TENSORS(HOLDING(shared_relu.x, input)),
                              TENSORS(HOLDING(shared_relu.y, output)), NULL, NULL);
    sem_post(started);
  } while (!error);
  GIVES(6001, error);
  return NULL;
}

SCENARIO(any_thread_may_call) {
  shared_relu = new_relu("g", F32);
  pthread_t threads[4];
  char *names[] = {"one", "two", "three", "four"};
  for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, use_the_library, names[i]));
  for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], NULL));

  sem_t started;
  sem_init(&started, 0, 0);
  for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, run_until_freed, &started));
  for (int i = 0; i < 20; i++) sem_wait(&started);
  OK(qnn->contextFree(context, NULL));
  for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], NULL));
}
