// The console as the interpreter sees it.
#pragma once
#include "console.h"
#include "cpu.h"

// It is a local variable for the length of a frame, so that it stays in registers.
struct Bus {
  Console* console;
  Word pc;
  u32 cycle;
  i32 budget;     // Instructions left. It goes negative when the frame ends.
  // Added to the program counter, this gives the address of its entry in `Rom::opcodes`. It holds until a jump leaves
  // the page or a bank is switched; code that simply runs on meets a trap before it stops holding.
  u64 code_base = 0;

  INLINE u32 carry(u32 byte) { return console->bus_byte = u8(byte); }

  INLINE u32 read(u32 address) {
    const Cartridge& cartridge = console->cartridge;
    if (is_cartridge(address)) {
      if (LIKELY(cartridge.is_plain(address))) return carry(cartridge.read_plain(address));
    } else if (LIKELY(is_ram(address))) {
      return carry(console->ram[address & 0x7F]);
    }
    const u32 value = carry(console->read_device(address, cycle));
    if (is_cartridge(address)) find_code();
    return value;
  }

  INLINE void write(u32 address, u32 value, bool follows_write) {
    carry(value);
    if (is_tia(address)) {
      if ((address & 0x3F) == WSYNC) {
        if (UNLIKELY(cycle >= console->tia.overrun_at)) budget = -1;
        console->tia.reach(3 * cycle);
        if (!follows_write) cycle = next_line(cycle);
      } else if (UNLIKELY(console->write_tia(address & 0x3F, value, cycle))) {
        budget = -1;
      }
    } else if (LIKELY(is_ram(address))) {
      console->ram[address & 0x7F] = u8(value);
    } else {
      console->write_device(address, value, cycle);
      if (is_cartridge(address)) find_code();
    }
  }

  // On a GPU, lanes draw together here what each would otherwise draw alone at its next change.
  INLINE void end_line() { console->tia.catch_up(); }

  INLINE void halt() { console->registers.jammed = 1, budget = 0; }

  INLINE void jump(u32 target) { pc = target, find_code(); }

  INLINE void find_code() {
    const u32 offset = is_cartridge(u32(pc)) ? console->cartridge.offset(u32(pc)) : ROM_BYTES + u8(pc);
    code_base = reinterpret_cast<u64>(console->cartridge.rom->opcodes + offset) - pc;
  }

  INLINE u32 opcode() const { return *reinterpret_cast<const u8*>(code_base + pc); }
  INLINE u32 code(u32 ahead) const { return *reinterpret_cast<const u8*>(code_base + pc + ahead - sizeof(Rom::bytes)); }

  // Called before a load from `address`, which may poll the timer.
  INLINE void skip_timer_poll(u32 address, bool is_bit) {
    constexpr u32 BACK_TO_LOAD = 0xFB;
    if (LIKELY(!is_timer(address)) || code(1) != BACK_TO_LOAD) return;
    const u32 period = 7 + ((((pc + 2) ^ (pc - 3)) >> 8) & 1);
    const u32 cycles = console->timer.cycles_of_polling(address, is_bit, opcode(), cycle);
    const u32 passes = lesser(cycles / period, u32(budget) / 2);
    cycle += passes * period;
    budget -= i32(2 * passes);
  }
};

// An interpreter that takes up the console's frame where it stands, and can hand it back.
template <class AnyBus> INLINE Cpu<AnyBus> take_over(Console& console) {
  AnyBus bus{Bus{&console, 0, console.cycle, console.budget}};
  bus.jump(console.registers.pc);
  return Cpu<AnyBus>(bus, console.registers);
}

template <class AnyBus> INLINE void hand_back(const Cpu<AnyBus>& cpu, Console& console) {
  cpu.save(console.registers);
  console.cycle = cpu.bus.cycle;
  console.budget = cpu.bus.budget;
}

// Run a whole frame. On a GPU all lanes of a warp call this, and those that are not `wanted` touch nothing.
INLINE void interpret_frame(Console& console, bool wanted) {
  Cpu<Bus> cpu = wanted ? take_over<Bus>(console) : Cpu<Bus>(Bus{&console, 0, 0, 0}, Registers{});
  Cpu<Bus>::run(cpu, LINE_CYCLES);
  if (wanted) hand_back(cpu, console);
}
