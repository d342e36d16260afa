/* A long-lived client leaves nothing behind. It runs only if CYCLES in the environment gives a count. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* mallinfo2 needs glibc 2.33 */

static void notify(void *done, Qnn_NotifyStatus_t status) {
  OK(status.error);
  sem_post(done);
}

/* Makes, uses and frees one of each kind of handle. */
static void cycle(void) {
  Qnn_Handle_t logger, own, device, profile, signal, memory;
  OK(qnn->logCreate(NULL, QNN_LOG_LEVEL_ERROR, &logger));
  OK(qnn->backendCreate(logger, NULL, &own));
  OK(qnn->deviceCreate(logger, NULL, &device));
  OK(qnn->contextCreate(own, device, NULL, &context));
  OK(qnn->profileCreate(own, QNN_PROFILE_LEVEL_DETAILED, &profile));
  OK(qnn->signalCreate(own, CONFIG(QnnSignal_Config_t, .option = QNN_SIGNAL_CONFIG_OPTION_ABORT), &signal));
  relu_graph relu = new_relu("g", F32);
  check_relu(relu.graph, relu.x, relu.y);

  int fd = memfd_create("output", 0);
  CHECK(!ftruncate(fd, 16));
  Qnn_MemDescriptor_t place = {{2, relu.y.v2.dimensions, NULL}, F32, QNN_MEM_TYPE_ION, .ionInfo = {fd}};
  OK(qnn->memRegister(context, &place, 1, &memory));
  close(fd);
  float input[4] = {0};
  Qnn_Tensor_t x = HOLDING(relu.x, input), y = relu.y;
  y.v2.memType = QNN_TENSORMEMTYPE_MEMHANDLE, y.v2.memHandle = memory;
  static sem_t done; /* the notifier may still be inside sem_post when this function returns */
  static bool ready;
  if (!ready) ready = !sem_init(&done, 0, 0);
  OK(qnn->graphExecuteAsync(relu.graph, &x, 1, &y, 1, profile, signal, notify, &done));
  sem_wait(&done);

  OK(qnn->backendFree(own));
  OK(qnn->deviceFree(device));
  OK(qnn->logFree(logger));
  free(x.v2.dimensions), free(y.v2.dimensions);
}

static long entries(const char *folder) {
  long count = 0;
  DIR *listing = opendir(folder);
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

static long shared_mappings(void) {
  long count = 0;
  char line[512];
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) count += strstr(line, "memfd:output") != NULL;
  fclose(maps);
  return count;
}

/* Python's objects, once its garbage is collected and its cache of attribute names emptied. */
static long python_blocks(void) {
  int (*ensure)(void) = dlsym(RTLD_DEFAULT, "PyGILState_Ensure");
  void (*release)(int) = dlsym(RTLD_DEFAULT, "PyGILState_Release");
  int (*run)(const char *) = dlsym(RTLD_DEFAULT, "PyRun_SimpleString");
  long blocks = 0;
  char program[256];
  snprintf(program, sizeof program,
           "import ctypes, gc, sys; gc.collect(); sys._clear_type_cache();"
           "ctypes.c_long.from_address(%p).value = sys.getallocatedblocks()",
           (void *)&blocks);
  int state = ensure();
  CHECK(!run(program));
  release(state);
  return blocks;
}

static long heap_bytes(void) {
  struct mallinfo heap = mallinfo();
  return (long)heap.uordblks + heap.hblkhd;
}

static long descriptors(void) { return entries("/proc/self/fd"); }
static long threads(void) { return entries("/proc/self/task"); }

/* Caches fill, tables double and threads take a while to end, so any one round may grow. A leak grows in them all. */
SCENARIO(cycles_leave_nothing_behind) {
  enum { ROUNDS = 10, SMALLEST_ALLOCATION = 16 };
  if (!getenv("CYCLES")) skip();
  long cycles = atol(getenv("CYCLES")) / ROUNDS;
  struct {
    const char *name;
    long (*measure)(void);
    long leak; /* the least that one cycle could leave */
    long latest, least_growth;
  } gauges[] = {{"Python's objects", python_blocks, 1},
                {"the heap", heap_bytes, SMALLEST_ALLOCATION},
                {"descriptors", descriptors, 1},
                {"threads", threads, 1},
                {"mappings", shared_mappings, 1}};
  for (int round = 0; round <= ROUNDS; round++) {
    for (long i = 0; round && i < cycles; i++) cycle();
    for (size_t i = 0; i < sizeof gauges / sizeof *gauges; i++) {
      long now = gauges[i].measure(), growth = now - gauges[i].latest;
      if (round <= 1 || growth < gauges[i].least_growth) gauges[i].least_growth = growth;
      gauges[i].latest = now;
      if (round == ROUNDS && gauges[i].least_growth >= cycles * gauges[i].leak)
        give_up(__FILE__, __LINE__, gauges[i].name, 0);
    }
  }
}
