// `Mask` in a vector. Pixel x is bit x / 32 of byte x % 32, so a shift lines 32 pixels up with the bytes that they
// paint. The top three bits of a byte mean nothing, but are 0 in every stamp. See mask.h.
#pragma once
#include <immintrin.h>

// The masks of something at each x from 0 to 160, overlapped: that at x starts WIDTH - x bytes in.
// `covers(distance)` says whether it covers the pixel so far to the right of x, which can be negative.
struct Sliding {
  u8 bytes[WIDTH + 32] = {};

  template <class Covers> constexpr Sliding(Covers covers) {
    for (i32 i = 0; i < i32(WIDTH + 32); i++) {
      for (i32 bit = 0; bit < i32(WORDS); bit++) bytes[i] |= u8(covers(i - i32(WIDTH) + 32 * bit) << bit);
    }
  }

  constexpr Sliding() = default;

  INLINE __m256i at(u32 x) const { return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes + WIDTH - x)); }
};

constexpr Sliding RIGHTWARDS([](i32 distance) { return distance >= 0; });

// For each pattern of copies, the room that they have: 32 pixels for a single one, and else 16 each.
constexpr Table<Sliding, 16> ROOM([](u32 pattern) {
  return Sliding([=](i32 distance) {
    const u32 past = u32(distance + i32(WIDTH)) % WIDTH;
    return copies(pattern & 7) == 1 ? past < 32 && copies(pattern) : bool(copies(pattern) >> past / 16 & 1);
  });
});

struct Mask {
  __m256i bits;

  INLINE Mask operator&(Mask other) const { return {bits & other.bits}; }
  INLINE Mask operator|(Mask other) const { return {bits | other.bits}; }
  INLINE Mask operator~() const { return {~bits}; }
  INLINE bool any() const { return !_mm256_testz_si256(bits, bits); }

  static INLINE Mask from(u32 x) { return {RIGHTWARDS.at(x)}; }

  static INLINE Mask cells(u64 cells) {
    // Transpose the bits of eight bytes, and give each byte to four pixels.
    const auto swap = [&](u32 distance, u64 chosen) {
      const u64 differences = (cells ^ cells >> distance) & chosen;
      cells ^= differences | differences << distance;
    };
    swap(7, 0x00AA00AA00AA00AA);
    swap(14, 0x0000CCCC0000CCCC);
    swap(28, 0x00000000F0F0F0F0);
    constexpr i32 EACH = 0x01010101;
    const __m256i source = _mm256_setr_epi32(0, EACH, 2 * EACH, 3 * EACH, 4 * EACH, 5 * EACH, 6 * EACH, 7 * EACH);
    return {_mm256_shuffle_epi8(_mm256_set1_epi64x(i64(cells)), source)};
  }

  static INLINE Mask stamp(u32 shape, u32 x, u32 pattern) {
    // Repeat the shape all along the line, and keep what falls in the copies' room.
    constexpr i64 EACH = 0x0101010101010101;
    const u32 repeated = copies(pattern & 7) == 1 ? shape : shape * 0x10001;
    const __m256i word = _mm256_set1_epi32(i32(repeated << (x & 31) | repeated >> (-x & 31)));
    const __m256i own_byte = _mm256_shuffle_epi8(word, _mm256_setr_epi64x(0, EACH, 2 * EACH, 3 * EACH));
    const __m256i own_bit = _mm256_set1_epi64x(i64(0x8040201008040201));
    return {_mm256_cmpeq_epi8(own_byte & own_bit, own_bit) & ROOM.at[pattern].at(x)};
  }
};

// The whole line, under a mask: that is quicker than finding out which parts to leave alone.
INLINE void paint(u8* row, u32 first, u32 end, const Brush& brush, const Mask& low, const Mask& high) {
  const auto all = [](u32 byte) { return _mm256_set1_epi8(char(byte)); };
  // A pixel's two bits stand three apart, so they choose among bytes 0, 1, 8 and 9.
  const __m256i colours = _mm256_srlv_epi64(_mm256_set1_epi64x(brush.palette), _mm256_setr_epi64x(0, 16, 0, 16));
  const __m256i left = (low.bits & all(7)) | _mm256_slli_epi16(high.bits & all(7), 3);
  const __m256i right = _mm256_srli_epi16(low.bits & all(0x18), 3) | (high.bits & all(0x18));
  const __m256i span = (Mask::from(first) & ~Mask::from(end)).bits;
  UNROLL
  for (i32 i = 0; i < i32(WORDS); i++) {
    __m256i pixels = _mm256_shuffle_epi8(colours, _mm256_srli_epi16(i < 3 ? left : right, i % 3) & all(9));
    if (i == 0) pixels &= ~_mm256_zextsi128_si256(_mm_cvtsi64_si128(-i64(brush.hmove_blank)));
    __m256i* out = reinterpret_cast<__m256i*>(row) + i;
    _mm256_storeu_si256(out, _mm256_blendv_epi8(_mm256_loadu_si256(out), pixels, _mm256_slli_epi16(span, 7 - i)));
  }
}
