// A GPU's quick way to the bytes of `View::byte`, for the usual gray image of 84 x 84. A block pools the screens into
// shared memory, a band at a time, and its threads resize from there.
#pragma once
#include "observe.h"

constexpr u32 BLOCK_THREADS = 256, SMALL_CHUNKS = SMALL * SMALL / sizeof(Chunk);

INLINE bool is_small_and_gray(const Game& game) { return game.channels == 1 && game.rescale; }

// The larger of each of four pairs of shades.
INLINE u32 pool_word(const u8* shades, u32 last, u32 partner) {
  u32 pooled = 0;
  UNROLL
  for (u32 shift = 0; shift < 32; shift += 8) {
    pooled |= greater<u32>(shades[u8(last >> shift)], shades[u8(partner >> shift)]) << shift;
  }
  return pooled;
}

// All threads of the block call this, and can then read the whole frame.
INLINE const Chunk* observe_block(const View& view) {
  constexpr u32 BANDS = 4, BAND_ROWS = SMALL / BANDS, ROWS_AT_ONCE = BLOCK_THREADS / SMALL;
  constexpr u32 ROW_CHUNKS = WIDTH / sizeof(Chunk);
  __shared__ u8 shades[256];
  // A band can reach into one more row at each end. The last columns read past their row, with a weight of 0.
  __shared__ Chunk band[(MAX_HEIGHT / BANDS + 2) * ROW_CHUNKS + 1];
  __shared__ Chunk frame[SMALL_CHUNKS];

  const Game& game = view.game;
  const u32 thread = threadIdx.x, x = thread % SMALL;
  const Taps across = game.columns[x];
  shades[thread] = game.palette[0][thread];
  __syncthreads();

  for (u32 top = 0; top < SMALL; top += BAND_ROWS) {
    const Taps& lowest = game.rows[top + BAND_ROWS - 1];
    const u32 first_row = game.rows[top].first, chunks = (lowest.first + lowest.count - first_row) * ROW_CHUNKS;
    for (u32 i = thread; i < chunks; i += BLOCK_THREADS) {
      const Chunk last = reinterpret_cast<const Chunk*>(view.last)[first_row * ROW_CHUNKS + i];
      const Chunk partner = reinterpret_cast<const Chunk*>(view.partner)[first_row * ROW_CHUNKS + i];
      const auto pooled = [&](u32 w) { return pool_word(shades, last.word[w], partner.word[w]); };
      band[i] = {{pooled(0), pooled(1), pooled(2), pooled(3)}};
    }
    __syncthreads();

    for (u32 y = top + thread / SMALL; thread < ROWS_AT_ONCE * SMALL && y < top + BAND_ROWS; y += ROWS_AT_ONCE) {
      const Taps& down = game.rows[y];
      const u8* source = reinterpret_cast<const u8*>(band) + (down.first - first_row) * WIDTH + across.first;
      float sum = 0;
      UNROLL
      for (u32 i = 0; i < 4; i++, source += WIDTH) {
        if (i == down.count) break;
        const auto tap = [&](u32 j) { return across.weight[j] * source[j]; };
        sum += down.weight[i] * (tap(0) + tap(1) + tap(2));
      }
      reinterpret_cast<u8*>(frame)[y * SMALL + x] = View::round(sum);
    }
    __syncthreads();
  }
  return frame;
}
