/* Runs stored graphs so that a sanitizer sees every stray access. All choices follow from a seed. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdio.h>
#include <stdlib.h>

#include "base.h"
#include "qnnkit_binary.h"

#define REQUIRE(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

static inline uint64_t draw(uint64_t *state) { /* SplitMix64 */
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

static inline size_t draw_below(uint64_t *state, size_t end) { return end ? (size_t)(draw(state) % end) : 0; }
#define DRAW_FROM(state, array) (array)[draw_below(state, QK_COUNT_OF(array))]

/* libFuzzer's own choices differ from run to run, even with one seed. For a run that repeats, $MUTANTS asks for that
 * many variants of each input, which follow from its bytes alone. */
static inline size_t mutant_count(void) { return getenv("MUTANTS") ? strtoul(getenv("MUTANTS"), NULL, 10) : 0; }

typedef enum manner {
  STRAIGHT,
  PAUSING, /* Stops after every step, and resumes. */
  ISOLATED /* Moves each step's tensors to blocks of exactly their size: the arena would hide an overrun. */
} manner;

typedef struct trial {
  qk_pool *pool;
  size_t isa;
  manner manner;
  uint64_t seed; /* For the inputs' sizes and values. */
  size_t runs;
} trial;

typedef struct outcome {
  uint64_t digest;   /* Of every status and output. */
  uint64_t statuses; /* A bit for each that occurred. */
} outcome;

outcome run_trial(const qk_stored_graph *stored, trial how);
size_t isa_count(void);

/* Creates a backend, loads a file, runs its graphs on zeros and frees everything. False if any of that is refused. */
bool run_as_app(qk_bytes file);

/* The context binaries in a folder, as they are stored and opened. They last as long as the process. */
enum { MOST_SEEDS = 1024 };
typedef struct seeds {
  size_t count;
  qk_bytes files[MOST_SEEDS];
  const qk_binary *binaries[MOST_SEEDS];
} seeds;

seeds read_seeds(const char *folder);

/* The runtime's memory. No block is larger than this, and the n-th from now fails if `failing_allocation` is n. */
enum { LARGEST_BLOCK = 8 << 20 };
extern _Thread_local size_t failing_allocation;

#endif
