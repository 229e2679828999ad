// DrQ's shift and brightness, from bytes to floats in one pass.
#pragma once

#include "base.h"

// bytes, result: [batch, planes, height, width]. offsets: [2, batch], down and across. gains: [batch].
EXPORT void augment(const uint8_t* bytes, const int64_t* offsets, const float* gains, void* result, bool is_bfloat16,
                    int batch, int planes, int height, int width, int threads) {
  write_in_parallel(result, is_bfloat16, threads, [=](auto* images, Thread thread) {
    const Range own = thread.share(int64_t(batch) * planes);
    std::vector<uint8_t> shifted(height * width);
    for (int64_t plane = own.begin; plane < own.end; ++plane) {
      const int down = offsets[plane / planes], across = offsets[batch + plane / planes];
      const int first = std::clamp(-across, 0, width), last = std::clamp(width - across, 0, width);
      for (int y = 0; y < height; ++y) {
        const uint8_t* from = bytes + (plane * height + std::clamp(y + down, 0, height - 1)) * width;
        uint8_t* to = shifted.data() + y * width;
        std::fill(to, to + first, from[0]);
        if (first < last) std::copy(from + first + across, from + last + across, to + first);
        std::fill(to + last, to + width, from[width - 1]);
      }
      const float gain = gains[plane / planes];
      const uint8_t* from = shifted.data();
      const int size = height * width;
      auto* to = images + plane * size;
#pragma omp simd
      for (int i = 0; i < size; ++i) put(to + i, gain * from[i]);
    }
  });
}
