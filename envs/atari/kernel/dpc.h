// Pitfall II's Display Processor Chip: eight down-counters into 2K of graphics, three of which can make music,
// and a random number register. Bits 2-0 of a register's number choose the fetcher, and bits 5-3 the function.
#pragma once
#include "platform.h"

struct Dpc {
  double tick_fraction;  // The music oscillator's phase.
  u32 music_at;          // The cycle up to which the music has run.
  u16 counter[8];
  u8 top[8], bottom[8], flag[8];
  u8 musical;            // One bit per fetcher.
  u8 random;
  u8 spare[2];

  INLINE void reset() { tick_fraction = 0, music_at = 0; }

  INLINE void clock_random() {
    constexpr u32 TAPS = 0b10111000;
    const u32 feedback = ~count_bits(random & TAPS) & 1;
    random = u8(random << 1 | feedback);
  }

  INLINE u32 read(u32 reg, u32 cycle, const u8* graphics) {
    const u32 i = reg & 7, function = reg >> 3;
    if (u8(counter[i]) == top[i]) flag[i] = 0xFF;
    else if (u8(counter[i]) == bottom[i]) flag[i] = 0;

    u32 value = 0;
    if (function == 0) value = i < 4 ? random : play_music(cycle);
    if (function == 1 || function == 2) value = graphics[~counter[i] & 0x7FF];
    if (function == 2) value &= flag[i];
    if (function == 7) value = flag[i];
    if (!is_musical(i)) counter[i] = (counter[i] - 1) & 0x7FF;
    return value;
  }

  INLINE void write(u32 reg, u32 value) {
    const u32 i = reg & 7;
    switch (reg >> 3) {
      case 0: top[i] = u8(value), flag[i] = 0; break;
      case 1: bottom[i] = u8(value); break;
      case 2: set_low(i, is_musical(i) ? top[i] : value); break;
      case 3:
        counter[i] = u16((value & 7) << 8 | u8(counter[i]));
        if (i >= 5) musical = u8((musical & ~(1 << i)) | ((value >> 4) & 1) << i);
        break;
      case 6: random = 1; break;
    }
  }

 private:
  INLINE bool is_musical(u32 i) const { return (musical >> i) & 1; }
  INLINE void set_low(u32 i, u32 low) { counter[i] = u16((counter[i] & 0x700) | u8(low)); }

  // Run the oscillator up to `cycle` and return the three voices' summed amplitude.
  INLINE u32 play_music(u32 cycle) {
    const double carried = tick_fraction >= 0 && tick_fraction < 1 ? tick_fraction : 0;
    const double elapsed = 15750.0 * (cycle - music_at) / 1193191.66666667 + carried;
    const u32 ticks = u32(elapsed);
    tick_fraction = elapsed - ticks, music_at = cycle;

    u32 amplitude = 0;
    for (u32 i = 5; i < 8; i++) {
      if (!is_musical(i)) continue;
      if (ticks) {
        const i32 period = top[i] + 1;
        i32 low = top[i] ? u8(counter[i]) - i32(ticks % u32(period)) : 0;
        if (low < 0) low += period;
        if (low <= bottom[i]) flag[i] = 0;
        else if (low <= top[i]) flag[i] = 0xFF;
        set_low(i, u32(low));
      }
      if (flag[i]) amplitude += i - 1;
    }
    return amplitude;
  }
};
