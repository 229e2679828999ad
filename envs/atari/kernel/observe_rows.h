// The CPU's way to the bytes of `View::byte`: whole rows at a time, and a row that equals the one above only once.
#pragma once
#include <cstring>

#include "observe.h"

inline void resize_across(const View& view, u32 y, u32 channel, float* out) {
  // Taps past a pixel's count weigh 0, and adding 0 changes nothing.
  float source[WIDTH + 2] = {};
  for (u32 x = 0; x < WIDTH; x++) source[x] = view.pooled(y * WIDTH + x, channel);
  for (u32 x = 0; x < SMALL; x++) {
    const Taps& taps = view.game.columns[x];
    const float* at = source + taps.first;
    out[x] = taps.weight[0] * at[0] + taps.weight[1] * at[1] + taps.weight[2] * at[2];
  }
}

inline void resize(const View& view, u32 channel, u8* frame) {
  const u32 channels = view.game.channels;
  float row[SMALL];
  u32 held = 0;  // The source row that `row` was made from.
  resize_across(view, held, channel, row);
  for (u32 y = 0; y < SMALL; y++) {
    const Taps& down = view.game.rows[y];
    float sum[SMALL] = {};
    for (u32 i = 0; i < down.count; i++) {
      const u32 wanted = down.first + i;
      const auto differs = [&](const u8* screen) { return std::memcmp(screen + wanted * WIDTH, screen + held * WIDTH, WIDTH); };
      if (wanted != held && (differs(view.last) || differs(view.partner))) resize_across(view, wanted, channel, row);
      held = wanted;
      for (u32 x = 0; x < SMALL; x++) sum[x] += down.weight[i] * row[x];
    }
    u8* out = frame + y * SMALL * channels + channel;
    if (channels == 1) for (u32 x = 0; x < SMALL; x++) out[x] = View::round(sum[x]);
    else for (u32 x = 0; x < SMALL; x++) out[3 * x] = View::round(sum[x]);
  }
}

inline void observe_rows(const View& view, u8* __restrict frame) {
  const u32 channels = view.game.channels, size = view.game.frame_size;
  if (!channels) std::memcpy(frame, view.ram, size);
  for (u32 channel = 0; channel < channels; channel++) {
    if (view.game.rescale) resize(view, channel, frame);
    else for (u32 pixel = 0; pixel < size / channels; pixel++) frame[pixel * channels + channel] = view.pooled(pixel, channel);
  }
}
