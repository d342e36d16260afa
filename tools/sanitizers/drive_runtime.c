/* Drives the runtime with valid graphs: `drive_runtime FOLDER TEST`, where the folder holds context binaries. */
#include <dirent.h>
#include <pthread.h>
#include <string.h>

#include "harness.h"
#include "platform.h"

size_t __sanitizer_get_current_allocated_bytes(void);

#define BIT(status) (UINT64_C(1) << (status))

/* What sizes and values that a graph does not expect may give. */
static const uint64_t HONEST = BIT(QK_OK) | BIT(QK_NOT_PRODUCED) | BIT(QK_BAD_INDEX) | BIT(QK_BAD_SPARSITY) |
                               BIT(QK_BAD_SHAPE) | BIT(QK_GUARD_FAILED);

static seeds all;

static const qk_stored_graph *graph_at(size_t i) { return all.binaries[i % all.count]->graphs; }

static void expect(bool condition, size_t i, const char *complaint, outcome result) {
  if (condition) return;
  fprintf(stderr, "graph %zu, %s, %s (statuses %#llx)\n", i, graph_at(i)->name, complaint,
          (unsigned long long)result.statuses);
  abort();
}

/* Every graph at many sizes, with extreme values. How a run is carried out must not change its results. */
static void shapes(void) {
  for (size_t i = 0; i < all.count; i++) {
    uint64_t statuses = 0;
    for (size_t isa = 0; isa < isa_count(); isa++) {
      trial how = {.isa = isa, .manner = ISOLATED, .seed = i * 8 + isa, .runs = 24};
      const outcome isolated = run_trial(graph_at(i), how);
      expect(!(isolated.statuses & ~HONEST), i, "failed", isolated);
      how.manner = PAUSING;
      expect(run_trial(graph_at(i), how).digest == isolated.digest, i, "changed when it was paused", isolated);
      statuses |= isolated.statuses;
    }
    expect(statuses & (BIT(QK_OK) | BIT(QK_NOT_PRODUCED)), i, "never ran", (outcome){.statuses = statuses});
  }
}

/* Each allocation fails in turn. The leak checker sees to the rest. */
static void no_memory(void) {
  for (size_t i = 0; i < all.count; i += 5) {
    for (size_t n = 1; !failing_allocation; n++) {
      const qk_binary *binary;
      failing_allocation = n;
      qk_status status = qk_binary_open(all.files[i].data, all.files[i].size, true, &binary);
      outcome result = status == QK_OK ? run_trial(binary->graphs, (trial){.seed = i, .runs = 3})
                                       : (outcome){.statuses = BIT(status)};
      qk_binary_close(binary);
      expect(!(result.statuses & BIT(QK_NO_MEMORY)) == (failing_allocation > 0), i, "misreported a lack of memory",
             result);
    }
    failing_allocation = 0;
  }
}

enum { CLIENTS = 3 };
static uint64_t alone[MOST_SEEDS];

static trial trial_for(size_t i, qk_pool *pool) {
  return (trial){pool, i % isa_count(), i % 2 ? STRAIGHT : PAUSING, i, 4};
}

static void *client(void *pool) {
  for (size_t i = 0; i < all.count; i++) {
    const outcome result = run_trial(graph_at(i), trial_for(i, pool));
    expect(result.digest == alone[i], i, "changed when it shared threads", result);
    if (i % 4 == 0) run_as_app(all.files[i]);
  }
  return NULL;
}

/* First one client has a pool to itself, so that its workers take part in every step that is worth it. */
static void threads(void) {
  for (size_t i = 0; i < all.count; i++) alone[i] = run_trial(graph_at(i), trial_for(i, NULL)).digest;
  qk_pool *pool = qk_pool_create(3);
  client(pool);
  pthread_t clients[CLIENTS];
  for (size_t i = 0; i < CLIENTS; i++) REQUIRE(pthread_create(&clients[i], NULL, client, pool) == 0);
  for (size_t i = 0; i < CLIENTS; i++) pthread_join(clients[i], NULL);
  qk_pool_destroy(pool);
}

static size_t entries_in(const char *folder) {
  size_t count = 0;
  DIR *listing = opendir(folder);
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

static void do_nothing(void *context, size_t index, void *scratch) { (void)context, (void)index, (void)scratch; }

/* Few of these graphs start a worker, so some cycles also do that. */
static void cycle(size_t i, qk_bytes file) {
  REQUIRE(run_as_app(file));
  qk_pool *pool = qk_pool_create(2);
  if (i % 10 == 0) qk_pool_run(pool, 2, do_nothing, NULL, NULL);
  qk_pool_destroy(pool);
}

static void cycles(void) {
  static qk_bytes files[MOST_SEEDS];
  size_t count = 0;
  for (size_t i = 0; i < all.count; i++) /* Some refuse zeros, or their largest sizes. */
    if (run_as_app(all.files[i])) files[count++] = all.files[i];
  REQUIRE(count > all.count / 2);
  cycle(0, files[0]);
  const size_t descriptors = entries_in("/proc/self/fd"), tasks = entries_in("/proc/self/task");
  const size_t bytes = __sanitizer_get_current_allocated_bytes();
  for (size_t i = 0; i < 10000; i++) cycle(i, files[i % count]);
  REQUIRE(__sanitizer_get_current_allocated_bytes() == bytes);
  /* A thread that has been joined may be listed a moment longer. */
  REQUIRE(entries_in("/proc/self/fd") == descriptors && entries_in("/proc/self/task") <= tasks + 1);
}

int main(int count, char **words) {
  static const struct {
    const char *name;
    void (*run)(void);
  } tests[] = {{"shapes", shapes}, {"no_memory", no_memory}, {"threads", threads}, {"cycles", cycles}};
  REQUIRE(count == 3);
  all = read_seeds(words[1]);
  for (size_t i = 0; i < QK_COUNT_OF(tests); i++)
    if (!strcmp(words[2], tests[i].name)) return tests[i].run(), 0;
  return 2;
}
