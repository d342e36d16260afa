/* Text without a C library. */
#ifndef QK_TEXT_H
#define QK_TEXT_H

#include "base.h"

static inline size_t qk_length(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  return length;
}

static inline bool qk_same_text(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

/* Joins pieces, up to a NULL, into as much of a buffer as they need or it has. */
static inline void qk_join(char *buffer, size_t size, const char *const *pieces) {
  size_t at = 0;
  for (; *pieces; pieces++)
    for (const char *from = *pieces; *from && at + 1 < size; from++) buffer[at++] = *from;
  buffer[at] = 0;
}

#define QK_JOIN(array, ...) qk_join(array, sizeof(array), (const char *const[]){__VA_ARGS__, NULL})

#endif
