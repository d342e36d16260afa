/* Chooses among the instruction sets when a graph is opened. */
#include "tile_isa.h"

#ifdef QK_PORTABLE_MODELS
enum { HAS_AVX2 = 1, HAS_AVX512 = 0, HAS_AVX_VNNI = 0, HAS_AVX512_VNNI = 0, HAS_AMX = 0, HAS_DOT_PRODUCT = 16 };
#else
enum { HAS_AVX2 = 1, HAS_AVX512 = 2, HAS_AVX_VNNI = 4, HAS_AVX512_VNNI = 8, HAS_AMX = 32, HAS_DOT_PRODUCT = 16 };
#endif

static const struct {
  unsigned needs;
  qk_kernel_set set;
} table[] = {
#ifdef __x86_64__
    {HAS_AVX2 | HAS_AVX512 | HAS_AVX512_VNNI | HAS_AMX,
     {"amx", &qk_isa_avx512, &qk_integer_avx512_vnni, &qk_tiles_amx}},
    {HAS_AVX2 | HAS_AVX512 | HAS_AVX512_VNNI, {"avx512-vnni", &qk_isa_avx512, &qk_integer_avx512_vnni, NULL}},
    {HAS_AVX2 | HAS_AVX512, {"avx512", &qk_isa_avx512, &qk_integer_avx2, NULL}},
    {HAS_AVX2 | HAS_AVX_VNNI, {"avx-vnni", &qk_isa_avx2, &qk_integer_avx_vnni, NULL}},
    {HAS_AVX2, {"avx2", &qk_isa_avx2, &qk_integer_avx2, NULL}},
#elif defined(__aarch64__)
    {HAS_DOT_PRODUCT, {"neon-dot", &qk_isa_neon, &qk_integer_neon_dot, NULL}},
    {0, {"neon", &qk_isa_neon, &qk_integer_neon, NULL}},
#endif
#ifdef __HVX__
    {0, {"hvx", &qk_isa_hvx, &qk_integer_hvx, NULL}},
#else
    {0, {"portable", &qk_isa_portable, &qk_integer_portable, NULL}},
#endif
};

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Linux gives tiles only to a process that asks, since they make its signal frames larger. */
static bool is_granted_tiles(void) {
  enum { ARCH_PRCTL = 158, ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
  long result = ARCH_PRCTL;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"((long)ARCH_REQ_XCOMP_PERM), "S"((long)XFEATURE_XTILEDATA)
                   : "rcx", "r11", "memory");
  return result == 0;
}

/* Not __builtin_cpu_supports: that needs a constructor which a shared library built without libgcc lacks. */
static unsigned detect_features(void) {
  enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
  unsigned a, b, c, d, saved_state, unused;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
  __asm__("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2) || !has_all(saved_state, YMM_STATE)) return 0;
  bool wide = has_all(b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL) && has_all(saved_state, ZMM_STATE);
  unsigned features = HAS_AVX2 | (wide ? HAS_AVX512 : 0) | (has_all(c, bit_AVX512VNNI) ? HAS_AVX512_VNNI : 0);
  if (has_all(d, bit_AMXTILE | bit_AMXBF16 | bit_AMXINT8) && is_granted_tiles()) features |= HAS_AMX;
  bool has_second_leaf = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d);
  return features | (has_second_leaf && has_all(a, bit_AVXVNNI) ? HAS_AVX_VNNI : 0);
}
#elif defined(__aarch64__)
unsigned long getauxval(unsigned long type);

static unsigned detect_features(void) {
  enum { AT_HWCAP = 16, HWCAP_ASIMDDP = 1 << 20 };
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? HAS_DOT_PRODUCT : 0;
}
#else
static unsigned detect_features(void) { return 0; }
#endif

const qk_kernel_set *qk_kernel_set_at(size_t index) {
  /* cpuid traps in a virtual machine, so it is asked once. Every thread would find the same answer. */
  enum { KNOWN = 1 << 16 };
  static unsigned cached;
  unsigned features = __atomic_load_n(&cached, __ATOMIC_RELAXED);
  if (!features) __atomic_store_n(&cached, features = detect_features() | KNOWN, __ATOMIC_RELAXED);
  for (size_t i = 0; i < QK_COUNT_OF(table); i++)
    if (!(table[i].needs & ~features) && index-- == 0) return &table[i].set;
  return NULL;
}

const char *qk_isa_name(size_t index) { return qk_kernel_set_at(index) ? qk_kernel_set_at(index)->name : NULL; }
