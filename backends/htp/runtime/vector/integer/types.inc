/* One vector register, as elements of each width. */
#include "vector/simd.inc"

enum { VECTOR_BYTES = 4 * LANES };
enum { QUAD_BYTES = 4 * QK_INTEGER_PANEL }; /* Four steps of K in a panel of weights. */

typedef int16_t shorts __attribute__((ext_vector_type(2 * LANES)));
typedef uint16_t ushorts __attribute__((ext_vector_type(2 * LANES)));
typedef int8_t chars __attribute__((ext_vector_type(VECTOR_BYTES)));
typedef uint8_t uchars __attribute__((ext_vector_type(VECTOR_BYTES)));
typedef ints unaligned_ints __attribute__((aligned(1)));

/* `dot4` takes signed weights, and A's bytes as these say. */
#define NO_BYTE_DOT 0
#define UNSIGNED_BYTE_DOT 1
#define SIGNED_BYTE_DOT 2
#define SATURATING_BYTE_DOT 3 /* Unsigned, and exact only if each pair of products fits int16. */
#define BIASED_BYTE_DOT 4     /* Signed, and it adds 128 to each weight. A staged row ends in a vector that undoes that. */

INLINE ints load_vector(const void *from) { return *(const unaligned_ints *)from; }
INLINE void store_vector(void *to, ints x) { *(unaligned_ints *)to = x; }

/* A vector in scratch memory. */
#define ALIGNED(pointer) (*(ints *)(pointer))
