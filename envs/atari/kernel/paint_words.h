// Painting on a CPU without AVX2. See mask.h.
#pragma once
#include "mask_words.h"

// Four pixels, each from `over` if its bit of `mask` is set.
INLINE u32 blend(u32 under, u32 over, u32 mask) {
  const u32 bytes = (((mask & 15) * 0x00204081u) & 0x01010101u) * 0xFF;
  return (under & ~bytes) | (over & bytes);
}

INLINE void paint(u8* row, u32 first, u32 end, const Brush& brush, const Mask& low, const Mask& high) {
  const auto four_of = [&](u32 colour) { return u8(brush.palette >> 8 * colour) * 0x01010101u; };
  const Mask span = Mask::from(first) & ~Mask::from(end);
  UNROLL
  for (u32 w = 0; w < WORDS; w++) {
    if (!span.word[w]) continue;
    const u32 covered = low.word[w] | high.word[w];
    u32* out = reinterpret_cast<u32*>(row) + 8 * w;
    if (span.word[w] == ~0u && !covered) {
      for (u32 i = 0; i < 8; i++) out[i] = four_of(0);
      continue;
    }
    for (u32 x = (greater(first, 32 * w) - 32 * w) & ~3u; x < lesser(end - 32 * w, 32u); x += 4) {
      const u32 wanted = (span.word[w] >> x) & 15, odd = low.word[w] >> x;
      u32 pixels = four_of(0);
      if ((covered >> x) & 15) {
        pixels = blend(blend(pixels, four_of(1), odd), blend(four_of(2), four_of(3), odd), high.word[w] >> x);
      }
      out[x / 4] = wanted == 15 ? pixels : blend(out[x / 4], pixels, wanted);
    }
  }
  for (u32 x = first; brush.hmove_blank && x < lesser(end, 8u); x++) row[x] = 0;
}
