// A cartridge fills 4K of the address space. A larger one switches banks when the 6507 touches a hotspot near its top.
// Some add a chip at the bottom: the Superchip's 128 bytes of RAM, or Pitfall II's DPC.
#pragma once
#include "dpc.h"

// A 2K image is stored twice over, as a 4K one.
enum Scheme : u32 { PLAIN_4K, F8, F6, E0, FE, DPC };

constexpr u32 ROM_BYTES = 16384;

struct Rom {
  Scheme scheme;
  u32 superchip;
  u32 plain_from, plain_size;  // The offsets in a bank at which a read has no side effect and gives ROM.
  u8 bytes[ROM_BYTES + 256];
  // A copy in which TRAP stands wherever an instruction cannot simply be taken from `bytes`: where fetching it has a
  // side effect or runs into another bank. A page of traps follows, for code outside the cartridge.
  u8 opcodes[ROM_BYTES + 256];
};

struct CartridgeState {
  u8 ram[128];
  Dpc dpc;
  u8 slice[4];  // The kilobyte of the image that each quarter of the address space shows.
  u8 spare[4];
};

struct Cartridge : CartridgeState {
  const Rom* rom;
  u32 plain_from, plain_size;
  const u8* shown[4];  // The bytes of each `slice`.

  INLINE void load(const CartridgeState& saved, const Rom& image) {
    if (image.superchip) copy_words(ram, saved.ram, sizeof(ram));
    dpc = saved.dpc;
    if (image.scheme == DPC) dpc.sanitize();
    rom = &image, plain_from = image.plain_from;
    for (u32 i = 0; i < 4; i++) show(i, saved.slice[i] & 15);
    // FE depends on an address line that `slice` does not see, so all its data reads take the long way.
    plain_size = image.scheme == FE ? 0 : image.plain_size;
  }

  INLINE void store(CartridgeState& saved) const {
    if (rom->superchip) copy_words(saved.ram, ram, sizeof(ram));
    saved.dpc = dpc;
    for (u32 i = 0; i < 4; i++) saved.slice[i] = slice[i];
  }

  INLINE void reset() {
    select_bank(rom->scheme == F8 || rom->scheme == E0 || rom->scheme == DPC);
    dpc.reset();
  }

  INLINE bool is_plain(u32 address) const { return (address & 0xFFF) - plain_from < plain_size; }
  INLINE u32 read_plain(u32 address) const { return shown[(address >> 10) & 3][address & 0x3FF]; }
  INLINE u32 offset(u32 address) const {
    if (rom->scheme == FE) return (~address & 0x2000) >> 1 | (address & 0xFFF);
    return u32(slice[(address >> 10) & 3]) << 10 | (address & 0x3FF);
  }

  // Whether the slices are as a reset and hotspots can leave them. A snapshot's need not be.
  INLINE bool shows_whole_banks() const {
    const Scheme scheme = rom->scheme;
    if (scheme == E0) return (slice[0] | slice[1] | slice[2]) < 8 && slice[3] == 7;
    const u32 first = slice[0], banks = scheme == F6 ? 4 : scheme == F8 || scheme == DPC ? 2 : 1;
    const bool in_order = slice[1] == first + 1 && slice[2] == first + 2 && slice[3] == first + 3;
    return in_order && first % 4 == 0 && first < 4 * banks;
  }

  INLINE u32 read(u32 address, u32 cycle) {
    const u32 low = address & 0xFFF;
    if (rom->scheme == DPC && !is_plain(address)) dpc.clock_random();
    if (low < plain_from) return read_chip(rom->scheme, address, cycle);
    touch(low);
    return rom->bytes[offset(address)];
  }

  INLINE void write(u32 address, u32 value) {
    const u32 low = address & 0xFFF;
    if (rom->scheme == DPC) dpc.clock_random();
    if (low < plain_from) return write_chip(rom->scheme, address, value);
    touch(low);
  }

  // The DPC or the Superchip, which lies below the plain part of each bank. Each has a read port and a write port.
  // The caller has clocked the DPC's random number.
  INLINE u32 read_chip(Scheme scheme, u32 address, u32 cycle) {
    if (scheme != DPC) return address & 0x80 ? ram[address & 0x7F] : rom->bytes[offset(address)];
    return address & 0x40 ? rom->bytes[offset(address)] : dpc.read(address & 0x3F, cycle, rom->bytes + 8192);
  }

  INLINE void write_chip(Scheme scheme, u32 address, u32 value) {
    if (scheme == DPC) {
      if (address & 0x40) dpc.write(address & 0x3F, value);
    } else if (!(address & 0x80)) {
      ram[address & 0x7F] = u8(value);
    }
  }

 private:
  INLINE void show(u32 quarter, u32 kilobyte) {
    slice[quarter] = u8(kilobyte), shown[quarter] = rom->bytes + 1024 * kilobyte;
  }

  INLINE void select_bank(u32 bank) {
    for (u32 i = 0; i < 4; i++) show(i, 4 * bank + i);
  }

  // Any access to a hotspot switches banks.
  INLINE void touch(u32 low) {
    const Scheme scheme = rom->scheme;
    if ((scheme == F8 || scheme == DPC) && low - 0xFF8 < 2) select_bank(low - 0xFF8);
    if (scheme == F6 && low - 0xFF6 < 4) select_bank(low - 0xFF6);
    if (scheme == E0 && low - 0xFE0 < 24) show((low - 0xFE0) >> 3, low & 7);
  }
};
