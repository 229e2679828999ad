// `Mask` in the low 160 bits of a vector. The other bits mean nothing, but are 0 in every stamp. See mask.h.
#pragma once
#include <immintrin.h>

// For each pattern of copies and byte of the first copy, which byte of the shape each byte of the mask shows.
alignas(32) constexpr Table<u8, 16 * 20 * 32> STAMP_BYTES([](u32 index) {
  const u32 pattern = index / (20 * 32), first = index / 32 % 20, byte = index % 32, NOTHING = 0x80;
  const u32 past = (byte + 20 - first) % 20, on = copies(pattern);
  if (byte >= 20) return NOTHING;
  if (on == 1) return past < 5 ? past : NOTHING;
  return (on >> (past / 2)) & 1 ? past % 2 : NOTHING;
});

struct Mask {
  __m256i bits;

  INLINE Mask operator&(Mask other) const { return {bits & other.bits}; }
  INLINE Mask operator|(Mask other) const { return {bits | other.bits}; }
  INLINE Mask operator~() const { return {~bits}; }
  INLINE bool any() const { return !_mm256_testz_si256(bits, bits); }

  static INLINE Mask from(u32 x) {
    const __m256i starts = _mm256_setr_epi32(0, 32, 64, 96, 128, 160, 192, 224);
    return {_mm256_sllv_epi32(_mm256_set1_epi32(-1), _mm256_subs_epu16(_mm256_set1_epi32(i32(x)), starts))};
  }

  static INLINE Mask cells(u64 cells) {
    // Byte i takes the byte that holds cells 2i and 2i + 1, and turns each of them into a nibble.
    const __m256i source = _mm256_setr_epi32(0, 0x01010101, 0x02020202, 0x03030303, 0x04040404, -1, -1, -1);
    const __m256i bytes = _mm256_shuffle_epi8(_mm256_set1_epi64x(i64(cells)), source);
    const auto nibble = [&](i32 bit, char fill) {
      const __m256i wanted = _mm256_set1_epi32(bit);
      return _mm256_cmpeq_epi8(bytes & wanted, wanted) & _mm256_set1_epi8(fill);
    };
    return {nibble(0x40100401, 0x0F) | nibble(i32(0x80200802), char(0xF0))};
  }

  static INLINE Mask stamp(u32 shape, u32 x, u32 pattern) {
    const __m256i* source = reinterpret_cast<const __m256i*>(STAMP_BYTES.at) + pattern * 20 + (x >> 3);
    return {_mm256_shuffle_epi8(_mm256_set1_epi64x(i64(u64(shape) << (x & 7))), *source)};
  }
};

#if defined(__AVX512BW__)

// The whole line, under a mask: that is quicker than finding out which parts to leave alone.
INLINE void paint(u8* row, u32 first, u32 end, const u32 (&colours)[1 + LAYERS], const Mask (&layers)[LAYERS]) {
  Mask masks[1 + LAYERS] = {Mask::from(first) & ~Mask::from(end), layers[0], layers[1], layers[2]};
  asm("" : "+m"(masks));  // Mask registers load from memory far faster than from vectors.
  const auto part = [&](u32 layer, u32 i) { return reinterpret_cast<const u64*>(masks + layer)[i]; };
  UNROLL
  for (u32 i = 0; i < 3; i++) {
    __m512i pixels = _mm512_set1_epi8(char(colours[0]));
    UNROLL
    for (u32 layer = 1; layer <= LAYERS; layer++) {
      pixels = _mm512_mask_blend_epi8(part(layer, i), pixels, _mm512_set1_epi8(char(colours[layer])));
    }
    _mm512_mask_storeu_epi8(row + 64 * i, part(0, i), pixels);
  }
}

#else

INLINE void paint(u8* row, u32 first, u32 end, const u32 (&colours)[1 + LAYERS], const Mask (&layers)[LAYERS]) {
  const Mask span = Mask::from(first) & ~Mask::from(end);
  for (u32 w = first / 32; 32 * w < end; w++) {
    const auto blend = [=](__m256i under, __m256i over, const Mask& mask) {
      constexpr i64 EACH = 0x0101010101010101;
      const __m256i own_byte = _mm256_setr_epi64x(0, EACH, 2 * EACH, 3 * EACH);
      const __m256i own_bit = _mm256_set1_epi64x(i64(0x8040201008040201));
      const __m256i word = _mm256_set1_epi32(reinterpret_cast<const i32*>(&mask)[w]);
      return _mm256_blendv_epi8(under, over, _mm256_cmpeq_epi8(_mm256_shuffle_epi8(word, own_byte) & own_bit, own_bit));
    };
    __m256i pixels = _mm256_set1_epi8(char(colours[0]));
    UNROLL
    for (u32 i = 0; i < LAYERS; i++) pixels = blend(pixels, _mm256_set1_epi8(char(colours[i + 1])), layers[i]);
    __m256i* out = reinterpret_cast<__m256i*>(row) + w;
    _mm256_storeu_si256(out, blend(_mm256_loadu_si256(out), pixels, span));
  }
}

#endif
