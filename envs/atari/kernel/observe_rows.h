// The CPU's way to the bytes of `View::byte`: whole rows at a time, and a row that equals the one above only once.
#pragma once
#include <cstring>

#include "observe.h"

constexpr u32 PADDED = 96;  // SMALL, rounded up to whole vectors.

// A row's pooled values. What follows them is read, but weighs 0.
struct PooledRow {
  alignas(64) u8 at[192];

#if defined(__AVX512VBMI__)
  INLINE void fill(const View& view, u32 y, u32 channel) {
    const auto quarter = [&](u32 i) { return _mm512_loadu_si512(view.game.palette[channel] + 64 * i); };
    const auto look_up = [&](__m512i values) {
      return _mm512_mask_blend_epi8(_mm512_movepi8_mask(values),
                                    _mm512_permutex2var_epi8(quarter(0), values, quarter(1)),
                                    _mm512_permutex2var_epi8(quarter(2), values, quarter(3)));
    };
    UNROLL
    for (u32 x = 0; x < WIDTH; x += 64) {
      const u64 inside = x + 64 <= WIDTH ? ~0ull : ~0u;
      const auto pixels = [&](const u8* screen) {
        return look_up(_mm512_maskz_loadu_epi8(inside, screen + y * WIDTH + x));
      };
      _mm512_store_si512(at + x, _mm512_max_epu8(pixels(view.last), pixels(view.partner)));
    }
  }
#else
  INLINE void fill(const View& view, u32 y, u32 channel) {
    const u8 *palette = view.game.palette[channel], *last = view.last + y * WIDTH, *partner = view.partner + y * WIDTH;
    std::memset(at + WIDTH, 0, sizeof(at) - WIDTH);
    for (u32 x = 0; x < WIDTH; x += 8) {
      // Most of a picture is flat, and the same in both frames.
      u64 a, b;
      std::memcpy(&a, last + x, 8), std::memcpy(&b, partner + x, 8);
      if (a == b && a == u8(a) * 0x0101010101010101ull) std::memset(at + x, palette[u8(a)], 8);
      else for (u32 i = x; i < x + 8; i++) at[i] = greater(palette[last[i]], palette[partner[i]]);
    }
  }
#endif
};

// The columns' taps, arranged for vectors. Taps past a pixel's count weigh 0, and adding 0 changes nothing.
struct Across {
  alignas(32) float weight[3][PADDED] = {};
  alignas(32) i32 first[PADDED] = {};

  explicit Across(const Game& game) {
    for (u32 x = 0; x < SMALL; x++) {
      first[x] = i32(game.columns[x].first);
      for (u32 i = 0; i < 3; i++) weight[i][x] = game.columns[x].weight[i];
    }
  }

#if defined(__AVX2__)
  INLINE void resize(const PooledRow& row, float* out) const {
    for (u32 x = 0; x < PADDED; x += 8) {
      // Four outputs have their sources within 16 bytes, so each half of a vector picks them with one shuffle.
      const auto sixteen = [&](u32 output) { return reinterpret_cast<const __m128i*>(row.at + first[output]); };
      const __m256i source = _mm256_loadu2_m128i(sixteen(x + 4), sixteen(x));
      const __m256i firsts = _mm256_load_si256(reinterpret_cast<const __m256i*>(first + x));
      const __m256i within = _mm256_sub_epi32(firsts, _mm256_shuffle_epi32(firsts, 0));
      const auto term = [&](i32 i) {
        const __m256i picked =
            _mm256_shuffle_epi8(source, _mm256_add_epi32(within, _mm256_set1_epi32(i32(0x80808000) + i)));
        return _mm256_load_ps(weight[i] + x) * _mm256_cvtepi32_ps(picked);
      };
      _mm256_storeu_ps(out + x, term(0) + term(1) + term(2));
    }
  }
#else
  INLINE void resize(const PooledRow& row, float* out) const {
    for (u32 x = 0; x < PADDED; x++) {
      const u8* at = row.at + first[x];
      out[x] = weight[0][x] * at[0] + weight[1][x] * at[1] + weight[2][x] * at[2];
    }
  }
#endif
};

INLINE bool repeats_row_above(const View& view, u32 y) {
  const u8 *last = view.last + (y - 1) * WIDTH, *partner = view.partner + (y - 1) * WIDTH;
  const auto word = [](const u8* row, u32 i) { return reinterpret_cast<const u64*>(row)[i]; };
  u64 differences = 0;
  for (u32 i = 0; i < WIDTH / 8; i++) {
    differences |= (word(last, i) ^ word(last + WIDTH, i)) | (word(partner, i) ^ word(partner + WIDTH, i));
  }
  return !differences;
}

inline void resize(const View& view, u32 channel, u8* frame) {
  const u32 height = view.game.hardware.formats[0].height, channels = view.game.channels;
  const Across across(view.game);

  // Across, in two passes: a load that straddles two stores has to wait for them.
  PooledRow pooled[MAX_HEIGHT];
  u32 distinct = 0, source_of[MAX_HEIGHT];
  for (u32 y = 0; y < height; y++) {
    if (y == 0 || !repeats_row_above(view, y)) pooled[distinct++].fill(view, y, channel);
    source_of[y] = distinct - 1;
  }
  alignas(64) float rows[MAX_HEIGHT][PADDED];
  for (u32 i = 0; i < distinct; i++) across.resize(pooled[i], rows[i]);

  for (u32 y = 0; y < SMALL; y++) {
    const Taps& down = view.game.rows[y];
    const auto row = [&](u32 i) { return rows[source_of[down.first + lesser(i, down.count - 1)]]; };
    const float *a = row(0), *b = row(1), *c = row(2), *d = row(3), *w = down.weight;
    alignas(64) u8 bytes[PADDED];
    for (u32 x = 0; x < PADDED; x++) bytes[x] = View::round(w[0] * a[x] + w[1] * b[x] + w[2] * c[x] + w[3] * d[x]);
    u8* out = frame + y * SMALL * channels + channel;
    if (channels == 1) std::memcpy(out, bytes, SMALL);
    else for (u32 x = 0; x < SMALL; x++) out[3 * x] = bytes[x];
  }
}

inline void observe_rows(const View& view, u8* __restrict frame) {
  const u32 channels = view.game.channels, size = view.game.frame_size;
  if (!channels) std::memcpy(frame, view.ram, size);
  for (u32 channel = 0; channel < channels; channel++) {
    if (view.game.rescale) resize(view, channel, frame);
    else
      for (u32 pixel = 0; pixel < size / channels; pixel++)
        frame[pixel * channels + channel] = view.pooled(pixel, channel);
  }
}
