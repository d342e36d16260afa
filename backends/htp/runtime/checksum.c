/* XXH64, from its specification. Four independent lanes keep a scalar core at about the speed of memory. */
#include "base.h"
#include "qnnkit_binary.h"

static const uint64_t PRIME1 = 0x9e3779b185ebca87, PRIME2 = 0xc2b2ae3d27d4eb4f, PRIME3 = 0x165667b19e3779f9,
                      PRIME4 = 0x85ebca77c2b2ae63, PRIME5 = 0x27d4eb2f165667c5;

static uint64_t rotate(uint64_t value, unsigned bits) { return value << bits | value >> (64 - bits); }
static uint64_t mix(uint64_t lane, uint64_t word) { return rotate(lane + word * PRIME2, 31) * PRIME1; }

static uint64_t load(const uint8_t *bytes, size_t count) {
  uint64_t word = 0;
  qk_copy(&word, bytes, count);
  return word;
}

static uint64_t hash_stripes(const uint8_t *bytes, size_t stripes) {
  uint64_t lanes[] = {PRIME1 + PRIME2, PRIME2, 0, -PRIME1};
  for (; stripes--; bytes += sizeof lanes)
    for (size_t i = 0; i < 4; i++) lanes[i] = mix(lanes[i], load(bytes + 8 * i, 8));
  uint64_t hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
  for (size_t i = 0; i < 4; i++) hash = (hash ^ mix(0, lanes[i])) * PRIME1 + PRIME4;
  return hash;
}

uint64_t qk_checksum(const void *data, size_t size) {
  const uint8_t *bytes = data;
  uint64_t hash = (size >= 32 ? hash_stripes(bytes, size / 32) : PRIME5) + size;
  size_t at = size / 32 * 32;
  for (; size - at >= 8; at += 8) hash = rotate(hash ^ mix(0, load(bytes + at, 8)), 27) * PRIME1 + PRIME4;
  for (; size - at >= 4; at += 4) hash = rotate(hash ^ load(bytes + at, 4) * PRIME1, 23) * PRIME2 + PRIME3;
  for (; at < size; at++) hash = rotate(hash ^ bytes[at] * PRIME5, 11) * PRIME1;
  hash = (hash ^ hash >> 33) * PRIME2;
  hash = (hash ^ hash >> 29) * PRIME3;
  return hash ^ hash >> 32;
}
