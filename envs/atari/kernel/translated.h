// What a translated ROM runs on. The translator writes one function, `run_program`, with a labelled statement for each
// instruction, and before this file it defines SCHEME, PLAIN_FROM, PLAIN_SIZE, IMAGE, ENTRIES and MAX_UNCHECKED_CYCLES.
//
// Translation can change only the speed. Every check that can fail comes before its instruction changes anything, so
// the interpreter can take over at that instruction's start. The interpreter also runs whatever could end a frame,
// switch a bank, or lead out of the cartridge, so translated code need not keep the data bus's last byte.
#pragma once
#include "bus.h"
#include "program.h"

// One case of the switch that leads into translated code.
INLINE constexpr u32 place(u32 offset, u32 pc) { return offset >> 10 << 16 | pc; }

// Translated code runs only while the cycle is below this. Until the deadline a write cannot overrun the frame, and
// the budget cannot be spent: it is worth two cycles an instruction.
INLINE u32 deadline_of(const Console& console) {
  static_assert(2 * Console::INSTRUCTIONS_PER_FRAME > 343 * LINE_CYCLES);
  const u32 cycle = console.cycle, deadline = console.tia.overrun_at - MAX_UNCHECKED_CYCLES;
  return cycle < deadline && console.cartridge.shows_whole_banks() ? deadline : 0;
}

// Run one instruction, and on to where translated code can take over or the frame ends.
static OUTLINE void interpret(Handle<Console> handle, u32 deadline, Site* profile) {
  Console& console = *handle;
  Cpu<Bus> cpu = take_over<Bus>(console);
  u32 site = site_at(console, u32(cpu.bus.pc));
  do {
    if (profile) profile[site].count++;
    cpu.bus.budget--;
    cpu.step();
    site = site_at(console, u32(cpu.bus.pc));
  } while (cpu.bus.budget > 0 && (cpu.bus.cycle >= deadline || !(ENTRIES[site / 8] >> site % 8 & 1)));
  hand_back(cpu, console);
}

// Returns whether the write changes anything. It sets the horizon where `Tia::reach` would raise it: the last access
// was at least 9 clocks ago, and only a player's reset, which sees to this itself, has a longer delay.
INLINE bool begin_write(Tia& tia, u32 r, u32 value, u32 cycle) {
  tia.horizon = tia.shows_at(r, cycle);
  return !tia.changes_nothing(r, value);
}

// Translated code calls these, to stay short.
namespace outlined {

template <u32 R> static OUTLINE void change_tia(Handle<Console> console, u32 value, u32 cycle) {
  (*console).tia.change(R, value, cycle);
}

template <u32 R> static OUTLINE void write_tia(Handle<Console> console, u32 value, u32 cycle) {
  Tia& tia = (*console).tia;
  if (begin_write(tia, R, value, cycle)) tia.change(R, value, cycle);
}

static OUTLINE u32 read_tia(Handle<Console> console, u32 at, u32 cycle) { return (*console).read_tia(at, cycle, 0); }
static OUTLINE u32 read_riot(Handle<Console> console, u32 at, u32 cycle) { return (*console).read_riot(at, cycle); }

static OUTLINE u32 read_any(Handle<Console> handle, u32 at, u32 cycle, u32 floating) {
  Console& console = *handle;
  if (is_ram(at)) return console.ram[at & 0x7F];
  console.bus_byte = u8(floating);
  return console.read_device(at, cycle);
}

}  // namespace outlined

// It is a local variable whose address goes nowhere, so it lives in registers.
struct Machine : Alu {
  const Handle<Console> handle;
  Console& console;
  const u32 deadline;
  u32 pc;  // Kept up only on the way to a jump through the switch, or to the interpreter.
  u32 cycle;
  i32 budget;
  u32 dpc_clocks;  // Still owed to the DPC's random number, which is clocked far more often than it is read.

  INLINE Machine(Console& running) : handle(running), console(*handle), deadline(deadline_of(console)) {}

  // Returns whether the frame continues.
  INLINE bool load() {
    Alu::load(console.registers);
    pc = console.registers.pc, cycle = console.cycle, budget = console.budget, dpc_clocks = 0;
    return budget > 0;
  }

  INLINE void interpret(Site* profile) {
    settle_dpc_clocks();
    save(console.registers);
    console.registers.pc = u16(pc), console.cycle = cycle, console.budget = budget;
    ::interpret(handle, deadline, profile);
  }

  INLINE bool is_late() const { return UNLIKELY(cycle >= deadline); }
  INLINE u32 place() const { return ::place(SCHEME == PLAIN_4K ? pc & 0xFFF : console.cartridge.offset(pc), pc); }

  INLINE void tick(u32 cycles) { cycle += cycles, budget--; }

  INLINE void settle_dpc_clocks() {
    if constexpr (SCHEME == DPC) console.cartridge.dpc.clock_random(dpc_clocks), dpc_clocks = 0;
  }

  template <Operation OPERATION> INLINE u32 run(u32 value = 0, u32 address = 0) {
    return operate(OPERATION, value, address);
  }

  static INLINE bool is_rom(u32 address) {
    return PLAIN_SIZE == 0x1000 ? is_cartridge(address) : (address & 0x1FFF) - (A12 + PLAIN_FROM) < PLAIN_SIZE;
  }
  static INLINE bool is_chip(u32 address) { return is_cartridge(address) && i32(address & 0xFFF) < i32(PLAIN_FROM); }
  static INLINE bool may_switch_banks(u32 address) { return (address & 0x1FFF) >= A12 + PLAIN_FROM + PLAIN_SIZE; }
  static INLINE bool is_register(u32 address, u32 r) { return (address & (A12 | A7 | 0x3F)) == r; }
  // VSYNC can end the frame, and WSYNC moves the cycle on.
  static INLINE bool is_plain_register(u32 address) { return is_tia(address) && (address & 0x3F & ~WSYNC); }

  INLINE u8& ram(u32 address) { return console.ram[address & 0x7F]; }
  INLINE u32 pointer(u32 address) { return ram(address) | ram(address + 1) << 8; }

  // `bank` is the offset of the one that the instruction is in.
  INLINE u32 read_rom(u32 bank, u32 address) const {
    return IMAGE[SCHEME == E0 || SCHEME == FE ? console.cartridge.offset(address) : bank + (address & 0xFFF)];
  }

  INLINE u32 read_tia(u32 address, u32 floating) {
    return outlined::read_tia(handle, address, cycle) | (floating & 0x3F);
  }
  INLINE u32 read_riot(u32 address) { return outlined::read_riot(handle, address, cycle); }
  INLINE u32 read_any(u32 address, u32 floating) {
    if (is_chip(address)) settle_dpc_clocks();
    return outlined::read_any(handle, address, cycle, floating);
  }

  INLINE u32 read_chip(u32 address) {
    dpc_clocks++;
    if (Dpc::reads_random(address & 0x7F)) settle_dpc_clocks();
    if constexpr (SCHEME == DPC) {  // Its graphics follow the code.
      if (!(address & 0x40)) return console.cartridge.dpc.read(address & 0x3F, cycle, IMAGE + sizeof(IMAGE) - 2048);
    }
    return console.cartridge.read_chip(SCHEME, address, cycle);
  }

  // For busy instructions with a fixed address, most of which folds away.
  template <u32 ADDRESS> INLINE u32 read_tia(u32 floating) { return console.read_tia(ADDRESS, cycle, floating); }
  template <u32 ADDRESS> INLINE u32 read_riot() { return console.read_riot(ADDRESS, cycle); }

  INLINE void write_riot(u32 address, u32 value) { console.write_riot(address, value, cycle); }
  INLINE void write_chip(u32 address, u32 value) {
    dpc_clocks++;
    if (Dpc::resets_random(address & 0x3F)) settle_dpc_clocks();
    console.cartridge.write_chip(SCHEME, address, value);
  }
  INLINE void write_tia(u32 address, u32 value) { console.write_tia(address & 0x3F, value, cycle); }

  // The register is not VSYNC. A busy instruction sees for itself whether it repeats a value.
  template <u32 R, bool BUSY> INLINE void write_tia(u32 value) {
    Tia& tia = console.tia;
    if constexpr (R == WSYNC) {
      tia.horizon = tia.shows_at(R, cycle);
      cycle = next_line(cycle);
    } else if constexpr (R >= REGISTERS || (UNSEEN >> R & 1 && R != HMM0)) {
      if (begin_write(tia, R, value, cycle)) tia.change(R, value, cycle);
    } else if constexpr (BUSY && MAY_REPEAT >> R & 1) {
      if (begin_write(tia, R, value, cycle)) outlined::change_tia<R>(handle, value, cycle);
    } else {
      outlined::write_tia<R>(handle, value, cycle);
    }
  }

  // Called after the tick of a load from the timer, when the next instruction is the `branch` back to it.
  INLINE void skip_timer_poll(u32 address, bool is_bit, u32 branch, u32 period) {
    const u32 until_deadline = greater(deadline, cycle) - cycle;
    const u32 passes = lesser(console.timer.cycles_of_polling(address, is_bit, branch, cycle), until_deadline) / period;
    cycle += passes * period;
    budget -= i32(2 * passes);
  }

  // Whether the stack has so many bytes to pull, or room to push them, in RAM.
  INLINE bool can_pull(u32 bytes) const { return s - 0x80 < 0x80 - bytes; }
  INLINE bool can_push(u32 bytes) const { return s >= 0x7F + bytes; }

  INLINE void push_address(u32 address) {
    ram(s) = u8(address >> 8);
    ram(s - 1) = u8(address);
    s -= 2;
  }

  // As BRK does.
  INLINE void push_status() {
    ram(s--) = u8(status());
    modes |= I;
  }
};
