// A bit for each of a line's 160 pixels, and painting from such masks. One vector register holds a mask where there
// is AVX2; a GPU or any other CPU uses five words. Every build gives the same bytes.
#pragma once
#include "platform.h"

constexpr u32 WIDTH = 160, WORDS = WIDTH / 32;

struct Brush {
  u32 palette;       // Four colours, a byte each.
  bool hmove_blank;  // Pixels 0 to 7 are black.
};

// Bring 0 to 319 onto the line.
INLINE constexpr u32 wrap(u32 x) { return lesser(x, x - WIDTH); }

// A byte with each bit repeated.
INLINE constexpr u32 stretch(u32 byte, u32 times) {
  u32 wide = 0;
  for (u32 i = 0; i < 8 * times; i++) wide |= ((byte >> (i / times)) & 1) << i;
  return wide;
}
TABLE Table<u16, 256> DOUBLED([](u32 byte) { return stretch(byte, 2); });
TABLE Table<u32, 256> QUADRUPLED([](u32 byte) { return stretch(byte, 4); });

// For the low three bits of NUSIZ, bit i says that a copy starts 16 * i pixels from the object's position.
// With `NO_FIRST_COPY` added, that one is left out.
constexpr u32 NO_FIRST_COPY = 8;
INLINE constexpr u32 copies(u32 pattern) { return u8(0x0115011107050301ull >> 8 * (pattern & 7)) & ~(pattern >> 3); }

// Both kinds of `Mask` offer the bitwise operators, and:
//   Mask::from(x)                    Pixel x and all to its right.
//   Mask::stamp(shape, x, pattern)   Copies of up to 32 pixels, the first at x. A shape with copies has up to 8.
//   Mask::cells(bits)                Each of 40 bits, four pixels wide.
//   any()
//   paint(row, first, end, brush, low, high)
//                                    Pixels from `first` up to `end`, of a row that is aligned to 16. The two masks
//                                    hold the bits of each pixel's index into the palette.
#if defined(__CUDACC_RTC__)
#include "paint_cuda.h"
#elif defined(__AVX2__)
#include "mask_avx2.h"
#else
#include "paint_words.h"
#endif
