// Cartridges: bank switching, the Superchip's RAM and Pitfall II's DPC chip.
#pragma once
#include "dpc.h"

// A 2K image is stored twice over, as a 4K one.
enum Scheme : u32 { PLAIN_4K, F8, F6, E0, FE, DPC };

struct Rom {
  Scheme scheme;
  u32 superchip;
  u8 bytes[16384];
};

struct CartridgeState {
  u8 ram[128];
  Dpc dpc;
  u8 slice[4];  // The kilobyte of the image that each quarter of the address space shows.
  u8 spare[4];
};

struct Cartridge : CartridgeState {
  const Rom* rom;
  u32 plain_from, plain_size;  // The offsets at which a read has no side effect and gives ROM.

  INLINE void load(const CartridgeState& saved, const Rom& image) {
    static_cast<CartridgeState&>(*this) = saved;
    for (u8& each : slice) each &= 15;
    rom = &image;
    const Scheme scheme = image.scheme;
    plain_from = image.superchip ? 0x100 : scheme == DPC ? 0x80 : 0;
    // FE depends on an address line that `slice` does not see, so it has no plain reads. Its code still runs directly.
    const u32 end = scheme == PLAIN_4K ? 0x1000 : scheme == FE ? 0 : scheme == E0 ? 0xFE0 : scheme == DPC ? 0xFC0 : 0xFF6;
    plain_size = greater(end, plain_from) - plain_from;
  }

  INLINE void reset() {
    select_bank(rom->scheme == F8 || rom->scheme == E0 || rom->scheme == DPC);
    dpc.reset();
  }

  INLINE bool is_plain(u32 address) const { return (address & 0xFFF) - plain_from < plain_size; }
  INLINE u32 plain_offset(u32 address) const { return u32(slice[(address >> 10) & 3]) << 10 | (address & 0x3FF); }
  INLINE u32 offset(u32 address) const {
    return rom->scheme == FE ? (~address & 0x2000) >> 1 | (address & 0xFFF) : plain_offset(address);
  }

  // The run of addresses around `address` that maps to consecutive ROM bytes without side effects. It may be empty.
  INLINE void find_run(u32 address, u32& from, u32& to) const {
    from = plain_from, to = rom->scheme == FE ? 0x1000 : plain_from + plain_size;
    const bool whole_bank = u32(slice[0] + 1 == slice[1]) & (slice[1] + 1 == slice[2]) & (slice[2] + 1 == slice[3]);
    if (!whole_bank) from = greater(from, address & 0xC00), to = lesser(to, (address & 0xC00) + 0x400);
    from += address & 0xF000, to += address & 0xF000;
  }

  INLINE u32 read(u32 address, u32 cycle) {
    const u32 low = address & 0xFFF;
    if (rom->scheme == DPC && !is_plain(address)) {
      dpc.clock_random();
      if (low < 0x40) return dpc.read(low, cycle, rom->bytes + 8192);
    }
    if (rom->superchip && low - 0x80 < 0x80) return ram[low - 0x80];
    touch(low);
    return rom->bytes[offset(address)];
  }

  INLINE void write(u32 address, u32 value) {
    const u32 low = address & 0xFFF;
    if (rom->scheme == DPC) {
      dpc.clock_random();
      if (low - 0x40 < 0x40) dpc.write(low - 0x40, value);
    }
    if (rom->superchip && low < 0x80) ram[low] = u8(value);
    touch(low);
  }

 private:
  INLINE void select_bank(u32 bank) {
    for (u32 i = 0; i < 4; i++) slice[i] = u8(4 * bank + i);
  }

  // Any access to a hotspot switches banks.
  INLINE void touch(u32 low) {
    const Scheme scheme = rom->scheme;
    if ((scheme == F8 || scheme == DPC) && low - 0xFF8 < 2) select_bank(low - 0xFF8);
    if (scheme == F6 && low - 0xFF6 < 4) select_bank(low - 0xFF6);
    if (scheme == E0 && low - 0xFE0 < 24) slice[(low - 0xFE0) >> 3] = low & 7;
  }
};
