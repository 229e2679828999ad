// The interpreter, taking notes for the translator.
#pragma once
#include "bus.h"
#include "program.h"

struct WatchedBus : Bus {
  u32 last_address = 0;
  bool accessed = false, wrote = false;

  INLINE u32 read(u32 address) {
    watch(address, false);
    return Bus::read(address);
  }

  INLINE void write(u32 address, u32 value, bool follows_write) {
    watch(address, true);
    Bus::write(address, value, follows_write);
  }

 private:
  INLINE void watch(u32 address, bool writes) { last_address = address, accessed = true, wrote = writes; }
};

INLINE Region region_of(const Rom& rom, u32 address) {
  if (!is_cartridge(address)) return is_tia(address) ? IN_TIA : is_ram(address) ? IN_RAM : IN_RIOT;
  const u32 low = address & 0xFFF;
  return low < rom.plain_from ? IN_CHIP : low - rom.plain_from < rom.plain_size ? IN_ROM : IN_HOTSPOTS;
}

PROGRAM void run_program(Console& console, Site* profile) {
  Cpu<WatchedBus> cpu = take_over<WatchedBus>(console);
  WatchedBus& bus = cpu.bus;
  for (bool jumped = true; bus.budget > 0;) {
    Site& site = profile[site_at(console, u32(bus.pc))];
    site.count++;
    site.jumped_to |= jumped;
    site.windows |= 1ull << (u16(bus.pc) >> 10);

    // A trap reads as JAM.
    const Instruction next = INSTRUCTIONS[bus.opcode()];
    jumped = next.mode == IND || (next.operation >= RTS && next.operation <= JAM);
    bus.accessed = false;
    bus.budget--;
    cpu.step();
    if (!bus.accessed) continue;

    const Region region = region_of(*console.cartridge.rom, bus.last_address);
    site.regions |= region;
    if (region == IN_TIA && bus.wrote) site.registers |= 1ull << (bus.last_address & 0x3F);
    jumped |= region == IN_HOTSPOTS;
  }
  hand_back(cpu, console);
}
