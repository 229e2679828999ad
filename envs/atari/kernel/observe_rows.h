// The CPU's way to the bytes of `View::byte`: whole rows at a time, and a row that equals the one above only once.
// `RowSteps` pools a row, resizes it across, and sums such rows down.
#pragma once
#include "resize_plain.h"

#if defined(__AVX2__)
#include "resize_avx2.h"
#else
using RowSteps = PlainRowSteps;
#endif

INLINE bool repeats_row_above(const View& view, u32 y) {
  using Lanes = u64 __attribute__((vector_size(32), aligned(1)));
  const auto *last = reinterpret_cast<const Lanes*>(view.last + (y - 1) * WIDTH);
  const auto *partner = reinterpret_cast<const Lanes*>(view.partner + (y - 1) * WIDTH);
  Lanes differences = {};
  UNROLL
  for (u32 i = 0; i < WORDS; i++) differences |= (last[i] ^ last[WORDS + i]) | (partner[i] ^ partner[WORDS + i]);
  return !(differences[0] | differences[1] | differences[2] | differences[3]);
}

inline void resize(const RowSteps& steps, const View& view, u32 channel, u8* frame) {
  const u32 height = view.game.hardware.formats[0].height, channels = view.game.channels;

  // Each step is a pass of its own: the first has no branch to mispredict, and a load that straddles two recent
  // stores has to wait for them.
  u32 distinct = 1, row_of[MAX_HEIGHT + 1] = {0}, source_of[MAX_HEIGHT] = {0};
  for (u32 y = 1; y < height; y++) {
    row_of[distinct] = y;
    distinct += !repeats_row_above(view, y);
    source_of[y] = distinct - 1;
  }
  PooledRow pooled[MAX_HEIGHT];
  for (u32 i = 0; i < distinct; i++) steps.pool(view, row_of[i], channel, pooled[i]);
  alignas(32) float narrow[MAX_HEIGHT][PADDED];
  for (u32 i = 0; i < distinct; i++) steps.across(pooled[i], narrow[i]);

  for (u32 y = 0; y < SMALL; y++) {
    const Taps& down = view.game.rows[y];
    const auto row = [&](u32 i) { return narrow[source_of[down.first + lesser(i, down.count - 1)]]; };
    const float* const rows[4] = {row(0), row(1), row(2), row(3)};
    alignas(32) u8 bytes[96];
    if (down.count <= 3) steps.down<3>(rows, down.weight, bytes);
    else steps.down<4>(rows, down.weight, bytes);
    u8* out = frame + y * SMALL * channels + channel;
    if (channels == 1) std::memcpy(out, bytes, SMALL);
    else for (u32 x = 0; x < SMALL; x++) out[3 * x] = bytes[x];
  }
}

inline void observe_rows(const RowSteps& steps, const View& view, u8* __restrict frame) {
  const u32 channels = view.game.channels, size = view.game.frame_size;
  if (!channels) std::memcpy(frame, view.ram, size);
  for (u32 channel = 0; channel < channels; channel++) {
    if (view.game.rescale) resize(steps, view, channel, frame);
    else
      for (u32 pixel = 0; pixel < size / channels; pixel++)
        frame[pixel * channels + channel] = view.pooled(pixel, channel);
  }
}
