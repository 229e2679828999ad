// The three steps of a resize, for any CPU. See observe_rows.h.
#pragma once
#include <cstring>

#include "observe.h"

constexpr u32 PADDED = 88;  // SMALL, rounded up to whole vectors.

// A row's pooled values. What follows them is read, but weighs 0.
struct PooledRow {
  alignas(64) u8 at[192];
};

struct PlainRowSteps {
  explicit PlainRowSteps(const Game& game) {
    for (u32 x = 0; x < SMALL; x++) {
      first[x] = game.columns[x].first;
      for (u32 tap = 0; tap < 3; tap++) weight[tap][x] = game.columns[x].weight[tap];
    }
  }

  static inline void pool(const View& view, u32 y, u32 channel, PooledRow& row) {
    const u8 *palette = view.game.palette[channel], *last = view.last + y * WIDTH, *partner = view.partner + y * WIDTH;
    std::memset(row.at + WIDTH, 0, sizeof(row.at) - WIDTH);
    for (u32 x = 0; x < WIDTH; x += 8) {
      // Most of an image is flat, and the same in both frames.
      u64 a, b;
      std::memcpy(&a, last + x, 8), std::memcpy(&b, partner + x, 8);
      if (a == b && a == u8(a) * 0x0101010101010101ull) std::memset(row.at + x, palette[u8(a)], 8);
      else for (u32 i = x; i < x + 8; i++) row.at[i] = greater(palette[last[i]], palette[partner[i]]);
    }
  }

  INLINE void across(const PooledRow& row, float* out) const {
    for (u32 x = 0; x < PADDED; x++) {
      const u8* at = row.at + first[x];
      out[x] = weight[0][x] * at[0] + weight[1][x] * at[1] + weight[2][x] * at[2];
    }
  }

  template <u32 TAPS> static INLINE void down(const float* const (&rows)[4], const float* weights, u8* __restrict out) {
    for (u32 x = 0; x < PADDED; x++) {
      float sum = weights[0] * rows[0][x];
      UNROLL
      for (u32 i = 1; i < TAPS; i++) sum += weights[i] * rows[i][x];
      out[x] = View::round(sum);
    }
  }

 protected:
  // The columns' taps, arranged for vectors. Taps past a pixel's count weigh 0, and adding 0 changes nothing.
  alignas(32) float weight[3][PADDED] = {};
  u32 first[PADDED] = {};
};
