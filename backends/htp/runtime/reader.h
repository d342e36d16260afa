/* Reads untrusted words. A fault is remembered and gives a harmless value, so callers check `ok` once, at the end. */
#ifndef QK_READER_H
#define QK_READER_H

#include "base.h"

typedef struct qk_reader {
  const int64_t *words;
  size_t remaining;
  bool ok;
} qk_reader;

static inline bool qk_expect(qk_reader *reader, bool condition) {
  reader->ok &= condition;
  return reader->ok;
}

static inline int64_t qk_read(qk_reader *reader) {
  if (!qk_expect(reader, reader->remaining > 0)) return 0;
  reader->remaining--;
  return *reader->words++;
}

static inline int64_t qk_read_between(qk_reader *reader, int64_t lowest, int64_t highest) {
  int64_t word = qk_read(reader);
  return qk_expect(reader, lowest <= word && word <= highest) ? word : lowest;
}

static inline size_t qk_read_size(qk_reader *reader) { return (size_t)qk_read_between(reader, 0, QK_SIZE_LIMIT); }

static inline size_t qk_read_index(qk_reader *reader, size_t count) {
  return (size_t)qk_read_between(reader, 0, (int64_t)count - 1);
}

/* a * b, which must stay within the limit on sizes. */
static inline size_t qk_times(qk_reader *reader, size_t a, size_t b) {
  size_t product;
  bool fits = !__builtin_mul_overflow(a, b, &product) && product <= (size_t)QK_SIZE_LIMIT;
  return qk_expect(reader, fits) ? product : 0;
}

#endif
