// Painting 32 pixels at once from bit masks. Bit i of a mask is pixel i.
#pragma once
#include "platform.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

// A background and three layers, the last on top.
constexpr u32 LAYERS = 3;

// Every build paints the same bytes. `out` is aligned to 4, and pixels outside `span` keep their value.
struct Brush {
#if defined(__AVX2__)
  __m256i colours[1 + LAYERS];

  INLINE void dip(u32 layer, u32 colour) { colours[layer] = _mm256_set1_epi8(char(colour)); }

  INLINE void paint(u8* out, u32 span, const u32 (&masks)[LAYERS]) const {
    __m256i pixels = colours[0];
    for (u32 i = 0; i < LAYERS; i++) pixels = blend(pixels, colours[i + 1], masks[i]);
    store(reinterpret_cast<__m256i*>(out), pixels, span);
  }

#if defined(__AVX512BW__) && defined(__AVX512VL__)
  static INLINE __m256i blend(__m256i under, __m256i over, u32 mask) { return _mm256_mask_blend_epi8(mask, under, over); }
  static INLINE void store(__m256i* out, __m256i pixels, u32 span) { _mm256_mask_storeu_epi8(out, span, pixels); }
#else
  static INLINE __m256i blend(__m256i under, __m256i over, u32 mask) {
    constexpr i64 EACH = 0x0101010101010101;
    const __m256i own_byte = _mm256_setr_epi64x(0, EACH, 2 * EACH, 3 * EACH);
    const __m256i own_bit = _mm256_set1_epi64x(i64(0x8040201008040201));
    const __m256i bits = _mm256_and_si256(_mm256_shuffle_epi8(_mm256_set1_epi32(i32(mask)), own_byte), own_bit);
    return _mm256_blendv_epi8(under, over, _mm256_cmpeq_epi8(bits, own_bit));
  }
  static INLINE void store(__m256i* out, __m256i pixels, u32 span) {
    _mm256_storeu_si256(out, blend(_mm256_loadu_si256(out), pixels, span));
  }
#endif

#else  // A GPU, or any other CPU: four pixels to a word.
  u32 colours[1 + LAYERS];

  INLINE void dip(u32 layer, u32 colour) { colours[layer] = colour * 0x01010101u; }

  INLINE void paint(u8* out, u32 span, const u32 (&masks)[LAYERS]) const {
    u32 any = 0;
    for (u32 mask : masks) any |= mask;
    for (u32 x = 0; x < 32; x += 4) {
      const u32 wanted = (span >> x) & 15;
      if (!wanted) continue;
      u32 pixels = colours[0];
      if ((any >> x) & 15) {
        for (u32 i = 0; i < LAYERS; i++) pixels = blend(pixels, colours[i + 1], masks[i] >> x);
      }
      u32& word = *reinterpret_cast<u32*>(out + x);
      word = wanted == 15 ? pixels : blend(word, pixels, wanted);
    }
  }

  static INLINE u32 blend(u32 under, u32 over, u32 mask) {
    const u32 bytes = (((mask & 15) * 0x00204081u) & 0x01010101u) * 0xFF;
    return (under & ~bytes) | (over & bytes);
  }
#endif
};
