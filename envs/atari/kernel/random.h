// Random numbers.
#pragma once
#include "platform.h"

// An env's own stream, for sticky actions and starts: SplitMix64's output function over a seed and a counter.
struct Rng {
  u64 seed, count;

  INLINE u64 peek() const { return mix(mix(seed) + (count + 1) * 0x9E3779B97F4A7C15ull); }
  INLINE u64 draw() {
    const u64 drawn = peek();
    return count++, drawn;
  }

  // Map a draw onto 0 to `limit` - 1.
  static INLINE u32 below(u64 draw, u32 limit) { return u32(((draw >> 32) * limit) >> 32); }

 private:
  static INLINE u64 mix(u64 z) {
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ z >> 27) * 0x94D049BB133111EBull;
    return z ^ z >> 31;
  }
};

// MT19937 (Matsumoto and Nishimura, 1998), from which ALE draws a console's first RAM and each reset's timer.
// Each word is renewed as it is used.
struct Twister {
  static constexpr u32 SIZE = 624;

  u32 next;
  u32 words[SIZE];

  INLINE void seed(u32 value) {
    for (u32 i = 0; i < SIZE; i++) words[i] = value, value = 1812433253u * (value ^ value >> 30) + i + 1;
    next = 0;
  }

  INLINE u32 draw() {
    const u32 i = next % SIZE;
    next = (i + 1) % SIZE;
    u32 y = (words[i] & 0x80000000u) | (words[next] & 0x7FFFFFFFu);
    y = words[i] = words[(i + 397) % SIZE] ^ y >> 1 ^ (y & 1 ? 0x9908B0DFu : 0);
    y ^= y >> 11;
    y ^= (y << 7) & 0x9D2C5680u;
    y ^= (y << 15) & 0xEFC60000u;
    return y ^ y >> 18;
  }
};
