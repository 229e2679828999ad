// The CPU on a flat 64 KiB of RAM, one instruction at a time.
#include "cpu.h"

struct FlatBus {
  u8* memory;
  Word pc;
  u32 cycle;
  i32 budget;
  bool shortcut;  // Offer code as the console offers plain ROM.

  u32 carry(u32 byte) { return byte; }
  u32 read(u32 address) { return memory[address]; }
  void write(u32 address, u32 value, bool) { memory[address] = u8(value); }
  void jump(u32 target) { pc = target; }
  void halt() {}
  void skip_timer_poll(u32, bool) {}
  u32 opcode() const { return shortcut && pc < 0xFFFD ? memory[pc] : TRAP; }
  u32 code(u32 ahead) const { return memory[pc + ahead]; }
};

// Returns the cycles taken.
extern "C" __attribute__((visibility("default"))) u32 step(Registers* registers, u8* memory, bool shortcut) {
  Cpu<FlatBus> cpu({memory, registers->pc, 0, 1, shortcut}, *registers);
  Cpu<FlatBus>::run(cpu, 76);
  cpu.save(*registers);
  return cpu.bus.cycle;
}
