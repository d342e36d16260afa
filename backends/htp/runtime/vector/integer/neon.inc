/* The operations of defaults.inc that any arm64 processor has instructions for. */
#define TILE_ROWS 6
#define TILE_VECTORS 4

#define multiply_high(x, multiplier) AS(ints, vqdmulhq_s32(AS(int32x4_t, x), AS(int32x4_t, multiplier)))

/* The pairs' first weights, and then their second ones. */
#define arranged(pairs) AS(ints, __builtin_shufflevector(AS(shorts, pairs), (shorts)0, 0, 2, 4, 6, 1, 3, 5, 7))

#define dot2 dot2
INLINE ints dot2(ints sums, ints weights, int32_t a) {
  const int16x4_t pair = vreinterpret_s16_s32(vdup_n_s32(a));
  const int32x4_t first = vmlal_lane_s16(AS(int32x4_t, sums), vget_low_s16(AS(int16x8_t, weights)), pair, 0);
  return AS(ints, vmlal_high_lane_s16(first, AS(int16x8_t, weights), pair, 1));
}

#define saturated saturated
INLINE ints saturated(const ints *x, uint32_t dtype) {
  const int32x4_t *wide = (const int32x4_t *)x;
  if (dtype == QK_UINT16) return AS(ints, vqmovun_high_s32(vqmovun_s32(wide[0]), wide[1]));
  const int16x8_t first = vqmovn_high_s32(vqmovn_s32(wide[0]), wide[1]);
  if (dtype == QK_INT16) return AS(ints, first);
  const int16x8_t second = vqmovn_high_s32(vqmovn_s32(wide[2]), wide[3]);
  if (dtype == QK_UINT8) return AS(ints, vqmovun_high_s16(vqmovun_s16(first), second));
  return AS(ints, vqmovn_high_s16(vqmovn_s16(first), second));
}

#define look_up_vectors look_up_vectors
static size_t look_up_vectors(uint8_t *to, const uint8_t *from, const uint8_t *table, size_t count) {
  uint8x16x4_t quarters[4];
  UNROLLED for (int i = 0; i < 4; i++) quarters[i] = vld1q_u8_x4(table + 64 * i);
  size_t done = 0;
  for (; count - done >= VECTOR_BYTES; done += VECTOR_BYTES) {
    uint8x16_t index = vld1q_u8(from + done), found = vqtbl4q_u8(quarters[0], index);
    UNROLLED for (int i = 1; i < 4; i++) found = vqtbx4q_u8(found, quarters[i], index = vsubq_u8(index, vdupq_n_u8(64)));
    vst1q_u8(to + done, found);
  }
  return done;
}
