// A noisy layer's weights, in one pass that never stores their noise.
#pragma once

#include "base.h"

// result = mean + sigma * outer(down, across). All three are [height, width].
EXPORT void perturb(const float* mean, const float* sigma, const float* down, const float* across, void* result,
                    bool is_bfloat16, int height, int width, int threads) {
  write_in_parallel(result, is_bfloat16, threads, [=](auto* weights, Thread thread) {
    const Range own = thread.share(height);
    for (int64_t y = own.begin; y < own.end; ++y) {
      const int64_t row = y * width;
      const float factor = down[y];
#pragma omp simd
      for (int x = 0; x < width; ++x) put(weights + row + x, mean[row + x] + sigma[row + x] * (factor * across[x]));
    }
  });
}
