// Painting on a GPU, 16 pixels to a store. It touches no byte outside its span, so lanes can share a line. See mask.h.
#pragma once
#include "mask_words.h"

// The sixteen pixels of a group. Its bits are those from `shift` on in `low` and `high`.
INLINE Chunk pixels_of(const Brush& brush, u32 group, u32 low, u32 high, u32 shift) {
  // Every fourth pixel's bits are already a nibble apart, which is how a byte permutation takes its indices.
  const auto every_fourth = [&](u32 x) {
    const u32 indices = (low >> x & 0x11111111) | (high >> x & 0x11111111) << 1;
    return __byte_perm(brush.palette, 0, indices >> shift);
  };
  const u32 a = every_fourth(0), b = every_fourth(1), c = every_fourth(2), d = every_fourth(3);
  // Transpose the four by four bytes.
  const u32 left_ab = __byte_perm(a, b, 0x5140), right_ab = __byte_perm(a, b, 0x7362);
  const u32 left_cd = __byte_perm(c, d, 0x5140), right_cd = __byte_perm(c, d, 0x7362);
  const u32 shown = group == 0 && brush.hmove_blank ? 0 : ~0u;
  return {{__byte_perm(left_ab, left_cd, 0x5410) & shown, __byte_perm(left_ab, left_cd, 0x7632) & shown,
           __byte_perm(right_ab, right_cd, 0x5410), __byte_perm(right_ab, right_cd, 0x7632)}};
}

INLINE void paint(u8* row, u32 first, u32 end, const Brush& brush, const Mask& low, const Mask& high) {
  constexpr u32 GROUP = sizeof(Chunk);
  const auto group_at = [&](u32 group) {
    return pixels_of(brush, group, low.word_at(group / 2), high.word_at(group / 2), group % 2 * GROUP);
  };

  const u32 first_whole = (first + GROUP - 1) / GROUP, end_whole = end / GROUP;
  UNROLL
  for (u32 group = 0; group < WIDTH / GROUP; group++) {
    if (group >= first_whole && group < end_whole) reinterpret_cast<Chunk*>(row)[group] = group_at(group);
  }

  const auto paint_edge = [&](u32 x) {
    const u32 start = x / GROUP * GROUP;
    const Chunk pixels = group_at(x / GROUP);
    // Bit i: the group's pixel i is in the span.
    const u32 inside = ~(~0u << lesser(end - start, GROUP)) & ~0u << (greater(first, start) - start);
    UNROLL
    for (u32 i = 0; i < GROUP; i++) {
      if (inside >> i & 1) row[start + i] = u8(pixels.word[i / 4] >> i % 4 * 8);
    }
  };
  if (first % GROUP) paint_edge(first);
  if (end % GROUP) paint_edge(end);
}
