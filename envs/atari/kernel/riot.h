// The RIOT's interval timer: a program sets a count, which falls by one every 1, 8, 64 or 1,024 cycles.
// Here it is worked out from the time of the last write, never counted down.
#pragma once
#include "platform.h"

struct Timer {
  u32 written_at;  // cycle
  u32 late_by;     // Cycles past expiry at the first read after it, or 0. ALE freezes this figure until the next write.
  u16 start;
  u16 shift;       // log2 of the interval

  INLINE void sanitize() { start &= 0xFF, shift = lesser<u16>(shift, 10); }

  INLINE void write(u32 interval_select, u32 value, u32 cycle) {
    shift = u16(interval_select == 3 ? 10 : 3 * interval_select);
    start = u16(value), written_at = cycle, late_by = 0;
  }

  INLINE u32 duration() const { return u32(start) << shift; }

  // INTIM
  INLINE u32 read_count(u32 cycle) {
    const u32 elapsed = cycle - written_at, ticks = (elapsed - 1) >> shift;
    if (elapsed <= duration()) return u8(start - 1 - ticks);
    if (elapsed == duration() + 1) return 0xFF;
    if (!late_by) late_by = elapsed - duration();
    return u8(start - ticks - late_by);
  }

  // TIMINT
  INLINE u32 read_flag(u32 cycle) const { return cycle - written_at > duration() && !late_by ? 0x80 : 0; }

  // A loop of two instructions, a load from `address` and the `branch` back to it, polls the timer. For how many cycles
  // from `cycle` on is it sure to go round? Those passes leave nothing behind but time, so they can be skipped.
  INLINE u32 cycles_of_polling(u32 address, bool is_bit, u32 branch, u32 cycle) const {
    constexpr u32 OPCODE_BPL = 0x10, OPCODE_BMI = 0x30, OPCODE_BNE = 0xD0, OPCODE_BEQ = 0xF0;
    const bool reads_flag = address & 1;
    if (reads_flag) return branch == OPCODE_BPL || branch == OPCODE_BEQ ? cycles_at_or_above(0, cycle) : 0;
    if (branch == OPCODE_BNE && !is_bit) return cycles_at_or_above(1, cycle);
    if (branch == OPCODE_BMI) return cycles_at_or_above(128, cycle);
    if (branch == OPCODE_BPL && !cycles_at_or_above(128, cycle - 1)) return cycles_at_or_above(0, cycle);
    return 0;
  }

 private:
  // For how many more cycles the count stays at `least` or above, if it is there now and has not expired.
  INLINE u32 cycles_at_or_above(u32 least, u32 cycle) const {
    const u32 elapsed = cycle - written_at, last = start > least ? u32(start - least) << shift : 0;
    return last > elapsed ? last - elapsed : 0;
  }
};
