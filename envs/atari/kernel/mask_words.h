// `Mask` as five words. See mask.h.
#pragma once

struct Mask {
  u32 word[WORDS];

  template <class Each> static INLINE Mask make(Each each) { return {{each(0), each(1), each(2), each(3), each(4)}}; }

  INLINE Mask operator&(const Mask& other) const { return make([&](u32 w) { return word[w] & other.word[w]; }); }
  INLINE Mask operator|(const Mask& other) const { return make([&](u32 w) { return word[w] | other.word[w]; }); }
  INLINE Mask operator~() const { return make([&](u32 w) { return ~word[w]; }); }
  INLINE bool any() const { return word[0] | word[1] | word[2] | word[3] | word[4]; }

  static INLINE Mask from(u32 x) {
    return make([=](u32 w) { return u32(~0ull << lesser(greater(x, 32 * w) - 32 * w, 32u)); });
  }

  static INLINE Mask cells(u64 bits) { return make([=](u32 w) { return QUADRUPLED.at[u8(bits >> 8 * w)]; }); }

  static INLINE Mask stamp(u32 shape, u32 x, u32 pattern) {
    if (!shape) return {};
    // Lay the copies out from the start of x's word. They end within four words.
    const u32 on = copies(pattern), offset = x & 31, first = x >> 5;
    const u64 near = u64(shape * ((on & 1) | (on & 2) << 15)) << offset;
    const u64 middle = on & 4 ? u64(shape) << offset : 0, far = on & 16 ? u64(shape) << offset : 0;
    const u32 a = u32(near), b = u32(near >> 32 | middle), c = u32(middle >> 32 | far), d = u32(far >> 32);
    return make([=](u32 w) {
      const auto is = [=](u32 after) { return first == (w + WORDS - after) % WORDS; };
      return is(0) ? a : is(1) ? b : is(2) ? c : is(3) ? d : 0;
    });
  }
};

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
