/* Winograd's F(4x4, 3x3) in exact integers. Its fractions are cleared, which makes every result 576 times too large.
 * Sums wrap, and 9 has an inverse modulo 2^32, so only the other factor of 64 costs any range. */

enum { FILTER_STRIP_BYTES = 2 * TILE_VECTORS * VECTOR_BYTES }; /* Of one quad of one point. */

INLINE void spread_taps(shorts *out, size_t step, shorts a, shorts b, shorts c) {
  const shorts ends = a + c, weighted = a + (c << 2);
  out[0] = a * 6, out[step] = (ends + b) * -4, out[2 * step] = (ends - b) * -4;
  out[3 * step] = weighted + (b << 1), out[4 * step] = weighted - (b << 1), out[5 * step] = c * 6;
}

static bool transform_filters(char *to, int32_t *column_sums, const char *panel, const int32_t *zeros,
                              size_t channels) {
  enum { LARGEST_WEIGHT = INT16_MAX / 144, LARGEST_MAGNITUDE = (1 << 25) / 128 - 1 };
  const size_t quads = channels / 4, point_bytes = quads * FILTER_STRIP_BYTES;
  bool fits = true;
  for (size_t vector = 0; vector < PANEL_VECTORS; vector++) {
    const ints zero = load_vector(zeros + vector * LANES);
    const shorts zero_pairs = AS(shorts, arranged((zero & 0xffff) | zero << 16));
    char *strip = to + vector / TILE_VECTORS * QK_PATCH_POINTS * point_bytes + vector % TILE_VECTORS * VECTOR_BYTES;
    ints sums = 0, magnitudes = 0;
    shorts largest = 0;
    for (size_t half = 0; half < 2 * quads; half++) {
      shorts taps[9], columns[18], points[QK_PATCH_POINTS];
      for (size_t tap = 0; tap < 9; tap++) {
        const ints packed = load_vector(panel + (tap * quads + half / 2) * QUAD_BYTES + vector * VECTOR_BYTES);
        taps[tap] = AS(shorts, pairs_of(packed, half % 2, false)) - zero_pairs;
        const shorts magnitude = __builtin_elementwise_abs(taps[tap]);
        sums = dot2(sums, AS(ints, taps[tap]), 0x00010001);
        magnitudes = dot2(magnitudes, AS(ints, magnitude), 0x00010001);
        largest = __builtin_elementwise_max(largest, magnitude);
      }
      for (size_t x = 0; x < 3; x++) spread_taps(columns + x, 3, taps[x], taps[3 + x], taps[6 + x]);
      for (size_t y = 0; y < 6; y++) spread_taps(points + 6 * y, 1, columns[3 * y], columns[3 * y + 1], columns[3 * y + 2]);
      for (size_t point = 0; point < QK_PATCH_POINTS; point++)
        ALIGNED(strip + point * point_bytes + half * TILE_VECTORS * VECTOR_BYTES) = AS(ints, points[point]);
    }
    ALIGNED(column_sums + vector * LANES) = sums;
    fits &= __builtin_reduce_max(largest) <= LARGEST_WEIGHT && __builtin_reduce_max(magnitudes) <= LARGEST_MAGNITUDE;
  }
  return fits;
}

INLINE void mix_pixels(shorts *out, size_t step, const shorts *d) {
  const shorts even = d[4] - (d[2] << 2), odd = d[3] - (d[1] << 2), near = d[4] - d[2], far = d[3] - d[1];
  out[0] = ((d[0] - d[2]) << 2) + near, out[step] = even + odd, out[2 * step] = even - odd;
  out[3 * step] = near + far + far, out[4 * step] = near - far - far, out[5 * step] = d[5] - d[3] - (far << 2);
}

/* Where a point's row of A is, for a block of channels. */
INLINE char *row_of(const qk_patches *patches, size_t block, size_t point, size_t row) {
  return patches->staged + ((block * QK_PATCH_POINTS + point) * patches->planes * patches->count + row) * QK_STAGED_PITCH;
}

/* One byte of each of some channels of one parity, less 128. */
INLINE shorts centred_bytes(const char *pixel, size_t channel, size_t size, int32_t flip, size_t parity, size_t plane) {
  ints x[2] = {load_vector(pixel + channel * size), 0};
  if (size == 2) split_parity(x[0], load_vector(pixel + 2 * channel + VECTOR_BYTES), &x[0], &x[1]);
  const ushorts both = AS(ushorts, x[size == 2 ? parity : 0] ^ flip);
  return AS(shorts, (size == 2 ? plane : parity) ? both : both << 8) >> 8;
}

INLINE void transform_pixels(const qk_patches *patches, size_t patch, const char *const *pixels, size_t size) {
  const int32_t signs = (int32_t)(size == 1 ? 0x80808080 : 0x80008000);
  const int32_t flip = (int32_t)0x80808080 ^ (qk_is_signed(patches->dtype) ? signs : 0);
  const size_t point_bytes = size * patches->count * QK_STAGED_PITCH;
  for (size_t channel = 0; channel < patches->channels; channel += VECTOR_BYTES) {
    UNROLLED for (size_t plane = 0; plane < size; plane++) UNROLLED for (size_t parity = 0; parity < 2; parity++) {
      char *to = row_of(patches, channel / QK_PAIRS_K, 0, plane * patches->count + patch) + parity * PLANE_BYTES + channel % QK_PAIRS_K;
      shorts mixed[QK_PATCH_POINTS], line[6];
      _Pragma("nounroll") for (size_t y = 0; y < 6; y++) {
        UNROLLED for (size_t x = 0; x < 6; x++) line[x] = centred_bytes(pixels[6 * y + x], channel, size, flip, parity, plane);
        mix_pixels(mixed + y, 6, line);
      }
      _Pragma("nounroll") for (size_t x = 0; x < 6; x++) {
        mix_pixels(line, 1, mixed + 6 * x);
        UNROLLED for (size_t y = 0; y < 6; y++) ALIGNED(to + (6 * y + x) * point_bytes) = AS(ints, line[y]);
      }
    }
  }
}

static void transform_patch(const qk_patches *given, size_t patch, const char *const *pixels) {
  const qk_patches patches = *given; /* A copy, which the stores cannot alias. */
  if (patches.planes == 1) transform_pixels(&patches, patch, pixels, 1);
  else transform_pixels(&patches, patch, pixels, 2);
}

INLINE void gather_points(ints *out, size_t step, const ints *m, size_t m_step) {
  const ints sum = m[m_step] + m[2 * m_step], difference = m[m_step] - m[2 * m_step];
  const ints far_sum = m[3 * m_step] + m[4 * m_step], far_difference = m[3 * m_step] - m[4 * m_step];
  out[0] = m[0] + sum + far_sum, out[step] = difference + far_difference + far_difference;
  out[2 * step] = sum + (far_sum << 2), out[3 * step] = difference + (far_difference << 3) + (m[5 * m_step] << 2);
}

/* The 4 x 4 sums of one row of A. */
INLINE void restore_pixels(ints *pixels, const ints *points, size_t point_step) {
  enum { INVERSE_OF_9 = 0x38e38e39 };
  ints columns[24];
  UNROLLED for (size_t y = 0; y < 6; y++) gather_points(columns + y, 6, points + 6 * y * point_step, point_step);
  UNROLLED for (size_t x = 0; x < 4; x++) gather_points(pixels + x, 4, columns + 6 * x, 1);
  UNROLLED for (size_t i = 0; i < 16; i++) pixels[i] = pixels[i] * (int32_t)INVERSE_OF_9 >> 6;
}

static void multiply_points(const qk_patches *patches, const char *filters, ints *points, size_t point_step) {
  const size_t all_rows = patches->planes * patches->count;
  for (size_t point = 0; point < QK_PATCH_POINTS; point++) {
    for (size_t done = 0; done < patches->channels; done += QK_PAIRS_K) {
      const size_t quads = qk_min(patches->channels - done, QK_PAIRS_K) / 4, vectors = TILE_VECTORS;
      const char *a = row_of(patches, done / QK_PAIRS_K, point, 0), *b = filters;
      filters += quads * FILTER_STRIP_BYTES;
      prefetcher ahead = prefetcher_of(filters, quads * FILTER_STRIP_BYTES, all_rows, 1);
#define TILE(count)                                                                                \
  const size_t rows = count;                                                                       \
  ints *out = points + point * point_step + row * TILE_VECTORS;                                    \
  tile_sums sums;                                                                                  \
  EACH_ROW EACH_VECTOR sums[r][v] = done ? out[r * TILE_VECTORS + v] : (ints)0;                    \
  prefetch_share(&ahead);                                                                          \
  accumulate(sums, a + row * QK_STAGED_PITCH, b, quads, rows, vectors, WIDENED);                   \
  EACH_ROW EACH_VECTOR out[r * TILE_VECTORS + v] = sums[r][v]
      EACH_TILE(all_rows, TILE)
#undef TILE
    }
  }
}

static void convolve_patches(const qk_patches *given, const char *filters, const qk_integer_block *block) {
  const qk_patches patches = *given;
  const size_t count = patches.count, pitch = block->pitch, point_step = (patches.planes * count + 1) * TILE_VECTORS;
  ints *points = (ints *)patches.points;
  for (size_t column = 0; column < block->columns; column += STRIP_COLUMNS) {
    multiply_points(&patches, filters, points, point_step);
    filters += QK_PATCH_POINTS * patches.channels / 4 * FILTER_STRIP_BYTES;
    for (size_t v = 0, at = column; v < TILE_VECTORS; v++, at += LANES) {
      const ints start = ALIGNED(block->b_sums + at) * -block->a_zero;
      for (size_t patch = 0; patch < count; patch++) {
        int32_t *sums = block->sums + 4 * patch * pitch + at, *high = block->high + 4 * patch * pitch + at;
#define EACH_PIXEL UNROLLED for (size_t i = 0; i < 16; i++)
#define PIXEL(base) ALIGNED((base) + (i / 4 * 4 * count + i % 4) * pitch)
        ints pixels[16];
        restore_pixels(pixels, points + patch * TILE_VECTORS + v, point_step);
        EACH_PIXEL PIXEL(sums) = pixels[i] + start;
        if (patches.planes == 1) continue;
        restore_pixels(pixels, points + (count + patch) * TILE_VECTORS + v, point_step);
        EACH_PIXEL PIXEL(sums) += pixels[i] << 8, PIXEL(high) = pixels[i] >> 8;
#undef PIXEL
#undef EACH_PIXEL
      }
    }
  }
}

static const qk_integer_winograd winograd = {transform_filters, transform_patch, convolve_patches};
