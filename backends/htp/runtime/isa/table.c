/* Chooses among the instruction sets when a graph is opened. */
#include "isa.h"

enum { HAS_AVX2 = 1, HAS_AVX512 = 2 };

static const struct {
  unsigned needs;
  const qk_isa *isa;
} table[] = {
#ifdef __x86_64__
    {HAS_AVX2 | HAS_AVX512, &qk_isa_avx512},
    {HAS_AVX2, &qk_isa_avx2},
#elif defined(__aarch64__)
    {0, &qk_isa_neon},
#endif
#ifdef __HVX__
    {0, &qk_isa_hvx},
#else
    {0, &qk_isa_portable},
#endif
};

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Not __builtin_cpu_supports: that needs a constructor which a shared library built without libgcc lacks. */
static unsigned detect_features(void) {
  enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
  unsigned a, b, c, d, saved_state, unused;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
  __asm__("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2) || !has_all(saved_state, YMM_STATE)) return 0;
  bool wide = has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) && has_all(saved_state, ZMM_STATE);
  return HAS_AVX2 | (wide ? HAS_AVX512 : 0);
}
#else
static unsigned detect_features(void) { return 0; }
#endif

const qk_isa *qk_isa_at(size_t index) {
  /* cpuid traps in a virtual machine, so it is asked once. Every thread would find the same answer. */
  enum { KNOWN = 1 << 16 };
  static unsigned cached;
  unsigned features = __atomic_load_n(&cached, __ATOMIC_RELAXED);
  if (!features) __atomic_store_n(&cached, features = detect_features() | KNOWN, __ATOMIC_RELAXED);
  for (size_t i = 0; i < QK_COUNT_OF(table); i++)
    if (!(table[i].needs & ~features) && index-- == 0) return table[i].isa;
  return NULL;
}

const char *qk_isa_name(size_t index) { return qk_isa_at(index) ? qk_isa_at(index)->name : NULL; }
