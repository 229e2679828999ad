// Painting on a GPU, 16 pixels to a store. It touches no byte outside its span, so lanes can share a line. See mask.h.
#pragma once
#include "mask_words.h"

// Eight bits, one to a nibble.
INLINE u32 to_nibbles(u32 bits) {
  bits = (bits & 15) | (bits & 0xF0) << 12;
  bits = (bits | bits << 6) & 0x03030303;
  return (bits | bits << 3) & 0x11111111;
}

// The sixteen pixels of a group, from their bits.
INLINE Chunk pixels_of(const Brush& brush, u32 group, u32 low, u32 high) {
  const u32 left = to_nibbles(low) | to_nibbles(high) << 1;
  const u32 right = to_nibbles(low >> 8) | to_nibbles(high >> 8) << 1;
  const u32 on_left = group == 0 && brush.hmove_blank ? 0 : brush.palette;
  return {{__byte_perm(on_left, 0, left), __byte_perm(on_left, 0, left >> 16), __byte_perm(brush.palette, 0, right),
           __byte_perm(brush.palette, 0, right >> 16)}};
}

INLINE void paint(u8* row, u32 first, u32 end, const Brush& brush, const Mask& low, const Mask& high) {
  constexpr u32 GROUP = sizeof(Chunk);
  const auto group_at = [&](u32 group) {
    const auto bits = [=](const Mask& mask) { return mask.word_at(group / 2) >> group % 2 * GROUP; };
    return pixels_of(brush, group, bits(low), bits(high));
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
