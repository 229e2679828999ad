// What the learner's CPU kernels share: vectors of floats, threads and bfloat16.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#define EXPORT extern "C" __attribute__((visibility("default")))

using std::int32_t;
using std::int64_t;
using std::uint8_t;

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));

inline Vector load(const float* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

inline void store(float* to, Vector vector) { std::memcpy(to, &vector, sizeof vector); }

typedef float Four __attribute__((vector_size(16)));

template <int... INDEX>
Four shuffle(Four a, Four b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, INDEX...);
#else
  typedef int Indices __attribute__((vector_size(16)));
  return __builtin_shuffle(a, b, Indices{INDEX...});
#endif
}

inline Four fold(Vector vector) {
  Four parts[LANES / 4];
  std::memcpy(parts, &vector, sizeof vector);
  for (int i = 1; i < LANES / 4; ++i) parts[0] += parts[i];
  return parts[0];
}

// The sum of each one's lanes.
inline Four sums_of(Four a, Four b, Four c, Four d) {
  const Four ab = shuffle<0, 4, 1, 5>(a, b) + shuffle<2, 6, 3, 7>(a, b);
  const Four cd = shuffle<0, 4, 1, 5>(c, d) + shuffle<2, 6, 3, 7>(c, d);
  return shuffle<0, 1, 4, 5>(ab, cd) + shuffle<2, 3, 6, 7>(ab, cd);
}

struct Range {
  int64_t begin, end;
};

// One of the threads that run a block.
struct Thread {
  int index, count;

  // Its part of `total` items.
  Range share(int64_t total) const { return {total * index / count, total * (index + 1) / count}; }
};

// Runs `block(Thread)` on each of up to `threads` threads. They are torch's own. Without OpenMP there is one.
template <class Block>
void in_parallel([[maybe_unused]] int threads, Block block) {
#ifdef _OPENMP
  if (threads > 1) {
#pragma omp parallel num_threads(threads)
    block(Thread{omp_get_thread_num(), omp_get_num_threads()});
    return;
  }
#endif
  block(Thread{0, 1});
}

inline void put(float* to, float value) { *to = value; }

// As a bfloat16, which is a float's upper half, rounded to even. The processor's own NaN stays one.
inline void put(std::uint16_t* to, float value) {
  std::uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  *to = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// Runs `block(result, Thread)` in parallel, with `result` as a pointer to floats or to bfloat16s.
template <class Block>
void write_in_parallel(void* result, bool is_bfloat16, int threads, Block block) {
  in_parallel(threads, [&](Thread thread) {
    is_bfloat16 ? block(static_cast<std::uint16_t*>(result), thread) : block(static_cast<float*>(result), thread);
  });
}
