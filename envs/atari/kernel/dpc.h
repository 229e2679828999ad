// Pitfall II's Display Processor Chip: eight down-counters into 2K of graphics, three of which can make music,
// and a random number register. Bits 2-0 of a register's number choose the fetcher, and bits 5-3 the function.
#pragma once
#include "platform.h"

// The random number is a shift register. It goes round 255 values, and would stay at the other, $FF.
INLINE constexpr u32 next_random(u32 random) {
  return u8(random << 1 | (~(random >> 7 ^ random >> 5 ^ random >> 4 ^ random >> 3) & 1));
}

struct RandomCycle {
  static constexpr u32 LENGTH = 255;
  u8 value[LENGTH], place[256];

  constexpr RandomCycle() : value(), place() {
    for (u32 i = 0, random = 0; i < LENGTH; i++, random = next_random(random)) {
      value[i] = u8(random), place[random] = u8(i);
    }
  }
};
TABLE RandomCycle RANDOM_CYCLE;
static_assert(RandomCycle().place[0] == 0 && next_random(RandomCycle().value[RandomCycle::LENGTH - 1]) == 0);

struct Dpc {
  double tick_fraction;  // The music oscillator's phase.
  u32 music_at;          // The cycle up to which the music has run.
  u16 counter[8];
  u8 top[8], bottom[8], flag[8];
  u8 musical;            // One bit per fetcher.
  u8 random;
  u8 spare[2];

  INLINE void reset() { tick_fraction = 0, music_at = 0; }

  // A snapshot may hold any bytes.
  INLINE void sanitize() {
    if (!(tick_fraction >= 0 && tick_fraction < 1)) tick_fraction = 0;
    for (u16& each : counter) each &= 0x7FF;
    for (u8& each : flag) each = each ? 0xFF : 0;
  }

  INLINE void clock_random() { random = u8(next_random(random)); }

  INLINE void clock_random(u32 times) {
    if (random != 0xFF) random = RANDOM_CYCLE.value[(RANDOM_CYCLE.place[random] + times) % RandomCycle::LENGTH];
  }

  // Whether a read of that register gives the random number, and whether a write resets it.
  static INLINE bool reads_random(u32 reg) { return reg < 4; }
  static INLINE bool resets_random(u32 reg) { return reg >> 3 == 6; }

  INLINE u32 read(u32 reg, u32 cycle, const u8* graphics) {
    const u32 i = reg & 7, function = reg >> 3, count = counter[i], low = count & 0xFF, highest = top[i];
    if (UNLIKELY((low == highest) | (low == bottom[i]))) flag[i] = low == highest ? 0xFF : 0;

    u32 value = 0;
    if (function == 0) value = reads_random(reg) ? random : play_music(cycle);
    if (function == 1 || function == 2) value = *(graphics + 0x7FF - count);
    if (function == 2) value &= flag[i];
    if (function == 7) value = flag[i];
    if (!is_musical(i)) counter[i] = (count - 1) & 0x7FF;
    return value;
  }

  INLINE void write(u32 reg, u32 value) {
    const u32 i = reg & 7;
    switch (reg >> 3) {
      case 0: top[i] = u8(value), flag[i] = 0; break;
      case 1: bottom[i] = u8(value); break;
      case 2: low_byte(i) = is_musical(i) ? top[i] : u8(value); break;
      case 3:
        counter[i] = u16((value & 7) << 8 | u8(counter[i]));
        if (i >= FIRST_VOICE) musical = u8((musical & ~(1 << i)) | ((value >> 4) & 1) << i);
        break;
      case 6: random = 1; break;
    }
  }

 private:
  static constexpr u32 FIRST_VOICE = 5;

  INLINE bool is_musical(u32 i) const { return i >= FIRST_VOICE && (musical >> i) & 1; }
  INLINE u8& low_byte(u32 i) { return reinterpret_cast<u8*>(counter)[2 * i]; }

  // Run the oscillator up to `cycle` and return the three voices' summed amplitude.
  INLINE u32 play_music(u32 cycle) {
    const double elapsed = 15750.0 * (cycle - music_at) / 1193191.66666667 + tick_fraction;
    const u32 ticks = u32(elapsed);
    tick_fraction = elapsed - ticks, music_at = cycle;

    const u32 voices = musical;
    if (ticks) {
      UNROLL
      for (u32 i = FIRST_VOICE; i < 8; i++) {
        if (voices >> i & 1) run_voice(i, ticks);
      }
    }
    // The three are as loud as 4, 5 and 6. A nibble holds the sum for each set of them.
    const u32 sounding = voices >> FIRST_VOICE & ((flag[5] & 1) | (flag[6] & 2) | (flag[7] & 4));
    return 0xFBA69540u >> 4 * sounding & 15;
  }

  // A voice counts down from its top to 0, again and again. It sounds while it is above its bottom.
  INLINE void run_voice(u32 i, u32 ticks) {
    const u32 start = low_byte(i), highest = top[i];
    u32 low = start - ticks;
    if (UNLIKELY((start < ticks) | (start > highest))) {  // It wraps, or is not yet in its range.
      const u32 period = highest + 1, steps = ticks % period;
      low = highest ? start - steps + (start < steps ? period : 0) : 0;
      if (low > highest && low > bottom[i]) return void(low_byte(i) = u8(low));
    }
    flag[i] = low <= bottom[i] ? 0 : 0xFF;
    low_byte(i) = u8(low);
  }
};
