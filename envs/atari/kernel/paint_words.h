// Painting on a CPU without AVX2. See mask.h.
#pragma once
#include "mask_words.h"

// Four pixels, each from `over` if its bit of `mask` is set.
INLINE u32 blend(u32 under, u32 over, u32 mask) {
  const u32 bytes = (((mask & 15) * 0x00204081u) & 0x01010101u) * 0xFF;
  return (under & ~bytes) | (over & bytes);
}

INLINE void paint(u8* row, u32 first, u32 end, const u32 (&colours)[1 + LAYERS], const Mask (&layers)[LAYERS]) {
  constexpr u32 EACH_BYTE = 0x01010101;
  const Mask span = Mask::from(first) & ~Mask::from(end);
  UNROLL
  for (u32 w = 0; w < WORDS; w++) {
    if (!span.word[w]) continue;
    const u32 covered = layers[0].word[w] | layers[1].word[w] | layers[2].word[w];
    u32* out = reinterpret_cast<u32*>(row) + 8 * w;
    if (span.word[w] == ~0u && !covered) {
      for (u32 i = 0; i < 8; i++) out[i] = colours[0] * EACH_BYTE;
      continue;
    }
    for (u32 x = (greater(first, 32 * w) - 32 * w) & ~3u; x < lesser(end - 32 * w, 32u); x += 4) {
      const u32 wanted = (span.word[w] >> x) & 15;
      u32 pixels = colours[0] * EACH_BYTE;
      if ((covered >> x) & 15) {
        for (u32 i = 0; i < LAYERS; i++) pixels = blend(pixels, colours[i + 1] * EACH_BYTE, layers[i].word[w] >> x);
      }
      out[x / 4] = wanted == 15 ? pixels : blend(out[x / 4], pixels, wanted);
    }
  }
}
