// From screens to observations: palette, maximum of two frames, area resize.
//
// The resize is OpenCV's to the bit: float32 sums, across and then down, in ascending order and without fused
// multiply-adds (the build turns those off), rounded half to even.
#pragma once
#include "batch.h"

struct View {
  const Game& game;
  const u8* ram;
  const u8 *last, *partner;  // The same screen when there is nothing to pool.

  INLINE View(const Batch& batch, u32 env, bool pooled) : game(*batch.game) {
    const EnvState& state = batch.states[env];
    const u32 buffer = state.console.frame.buffer & 1, kind = pooled ? state.episode.partner : u8(ALONE);
    ram = state.console.ram;
    partner = last = batch.screens_of(env) + buffer * batch.screen_size();
    if (kind == OTHER_SCREEN) partner = batch.screens_of(env) + (buffer ^ 1) * batch.screen_size();
    if (kind == SPARE_SCREEN) partner = batch.spare_screen_of(env);
  }

  INLINE u8 pooled(u32 pixel, u32 channel) const {
    return greater(game.palette[channel][last[pixel]], game.palette[channel][partner[pixel]]);
  }

  // Adding 2^23 leaves no bits for a fraction.
  static INLINE u8 round(float sum) { return u8(i32((sum + 8388608.0f) - 8388608.0f)); }

  // Byte `index` of the observed frame. A GPU gives each byte a thread; `observe_rows.h` is the CPU's way.
  INLINE u8 byte(u32 index) const {
    if (!game.channels) return ram[index];
    const u32 pixel = index / game.channels, channel = index % game.channels;
    if (!game.rescale) return pooled(pixel, channel);
    const Taps &down = game.rows[pixel / SMALL], &across = game.columns[pixel % SMALL];
    float sum = 0;
    for (u32 y = 0; y < down.count; y++) {
      float row = 0;
      for (u32 x = 0; x < across.count; x++)
        row += across.weight[x] * pooled((down.first + y) * WIDTH + across.first + x, channel);
      sum += down.weight[y] * row;
    }
    return round(sum);
  }
};
