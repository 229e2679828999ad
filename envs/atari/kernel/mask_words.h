// `Mask` as five words. See mask.h.
#pragma once

// A word with its bits set from `bit` on, which may be past its end.
#ifdef __CUDACC_RTC__
INLINE u32 ones_from(u32 bit) { return __funnelshift_lc(0, ~0u, bit); }
#else
INLINE u32 ones_from(u32 bit) { return u32(~0ull << lesser(bit, 32u)); }
#endif

struct Mask {
  u32 word[WORDS];

  template <class Each> static INLINE Mask make(Each each) { return {{each(0), each(1), each(2), each(3), each(4)}}; }

  INLINE Mask operator&(const Mask& other) const { return make([&](u32 w) { return word[w] & other.word[w]; }); }
  INLINE Mask operator|(const Mask& other) const { return make([&](u32 w) { return word[w] | other.word[w]; }); }
  INLINE Mask operator~() const { return make([&](u32 w) { return ~word[w]; }); }
  INLINE bool any() const { return word[0] | word[1] | word[2] | word[3] | word[4]; }

  // An index that varies would take a GPU's copy of the mask out of its registers.
  INLINE u32 word_at(u32 w) const {
    return w < 2 ? (w ? word[1] : word[0]) : w < 4 ? (w & 1 ? word[3] : word[2]) : word[4];
  }

  static INLINE Mask from(u32 x) {
    return make([=](u32 w) { return ones_from(u32(greater(i32(x - 32 * w), 0))); });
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
