/* The little that the provider needs of a C library's strings. */
#include "provider.h"

bool qp_same(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

char *qp_copy(const char *text) {
  size_t length = 0;
  while (text[length]) length++;
  char *copy = qp_platform_allocate(length + 1);
  if (copy) __builtin_memcpy(copy, text, length);
  return copy;
}

void qp_format(char *text, size_t size, const char *format, va_list arguments) {
  char *const last = text + size - 1;
  for (; *format && text < last; format++) {
    if (*format != '%') {
      *text++ = *format;
      continue;
    }
    char digits[21] = {0};
    const char *piece;
    if (*++format == 's') {
      piece = va_arg(arguments, const char *);
      if (!piece) piece = "(null)";
    } else {
      uint64_t number = *format == 'U' ? va_arg(arguments, uint64_t) : va_arg(arguments, uint32_t);
      char *digit = &digits[20];
      do *--digit = (char)('0' + number % 10);
      while (number /= 10);
      piece = digit;
    }
    while (*piece && text < last) *text++ = *piece++;
  }
  *text = '\0';
}
