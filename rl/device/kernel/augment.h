// DrQ's shift and brightness, from bytes to floats in one pass.
#pragma once

#include "base.h"

// bytes, result: [batch, planes, height, width]. offsets: [2, batch], down and across. gains: [batch].
EXPORT void augment(const uint8_t* bytes, const int64_t* offsets, const float* gains, float* result, int batch, int planes,
                    int height, int width, int threads) {
  in_parallel(threads, [&](Thread thread) {
    const Range own = thread.share(int64_t(batch) * planes);
    for (int64_t plane = own.begin; plane < own.end; ++plane) {
      const int down = offsets[plane / planes], across = offsets[batch + plane / planes];
      const int first = std::clamp(-across, 0, width), last = std::clamp(width - across, 0, width);
      const float gain = gains[plane / planes];
      for (int y = 0; y < height; ++y) {
        const uint8_t* __restrict from = bytes + (plane * height + std::clamp(y + down, 0, height - 1)) * width;
        float* __restrict to = result + (plane * height + y) * width;
        std::fill(to, to + first, gain * from[0]);
        for (int x = first; x < last; ++x) to[x] = gain * from[x + across];
        std::fill(to + last, to + width, gain * from[width - 1]);
      }
    }
  });
}
