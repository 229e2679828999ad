// Painting on a GPU, 16 pixels to a store. It touches no byte outside its span, so lanes can share a line. See mask.h.
#pragma once
#include "mask_words.h"

// Eight bits, one to a nibble.
INLINE u32 to_nibbles(u32 bits) {
  bits = (bits & 15) | (bits & 0xF0) << 12;
  bits = (bits | bits << 6) & 0x03030303;
  return (bits | bits << 3) & 0x11111111;
}

// Sixteen pixels. A bit each from `low` and `high` chooses a pixel's byte of `palette`.
INLINE Chunk pixels_of(u32 palette, u32 low, u32 high) {
  const u32 left = to_nibbles(low) | to_nibbles(high) << 1;
  const u32 right = to_nibbles(low >> 8) | to_nibbles(high >> 8) << 1;
  const auto pick = [=](u32 nibbles) { return __byte_perm(palette, 0, nibbles); };
  return {{pick(left), pick(left >> 16), pick(right), pick(right >> 16)}};
}

INLINE void paint(u8* row, u32 first, u32 end, const u32 (&colours)[1 + LAYERS], const Mask (&layers)[LAYERS]) {
  constexpr u32 GROUP = sizeof(Chunk);
  const u32 palette = colours[0] | colours[1] << 8 | colours[2] << 16 | colours[3] << 24;
  const Mask low = layers[2] | (layers[0] & ~layers[1]), high = layers[1] | layers[2];
  const auto bits = [](const Mask& mask, u32 group) { return mask.word[group / 2] >> group % 2 * GROUP; };

  const u32 first_whole = (first + GROUP - 1) / GROUP, end_whole = end / GROUP;
  UNROLL
  for (u32 group = 0; group < WIDTH / GROUP; group++) {
    if (group < first_whole || group >= end_whole) continue;
    reinterpret_cast<Chunk*>(row)[group] = pixels_of(palette, bits(low, group), bits(high, group));
  }

  const auto paint_edge = [&](u32 x) {
    const u32 group = x / GROUP, start = group * GROUP;
    const auto part = [=](const Mask& mask) { return mask.word_at(group / 2) >> group % 2 * GROUP; };
    const Chunk pixels = pixels_of(palette, part(low), part(high));
    UNROLL
    for (u32 i = 0; i < GROUP; i++) {
      if (start + i - first < end - first) row[start + i] = u8(pixels.word[i / 4] >> i % 4 * 8);
    }
  };
  if (first % GROUP) paint_edge(first);
  if (end % GROUP) paint_edge(end);
}
