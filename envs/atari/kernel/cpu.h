// The 6507 as an interpreter, with ALE's timing: all of an instruction's cycles elapse before its data accesses, and
// there are almost no dummy accesses.
//
// A Bus holds the program counter, the `cycle` and a `budget` of instructions, and offers read, write, jump and halt.
// It also offers a shortcut for code in plain ROM: unless opcode() is TRAP, code(i) gives the instruction's bytes.
#pragma once
#include "alu.h"

template <class Bus> struct Cpu : Alu {
  Bus bus;

  INLINE Cpu(Bus wired, Registers r) : bus(wired) { load(r); }

  INLINE void save(Registers& r) const {
    Alu::save(r);
    r.pc = u16(bus.pc);
  }

#ifdef __CUDACC_RTC__
  // Run until the budget is spent. A warp is fastest with one body for all opcodes, in which lanes that run different
  // ones still share the fetch and the memory accesses. Consoles that run one game do much the same work on the same
  // line of the screen, so the lanes wait for each other there.
  static INLINE void run(Cpu& cpu, u32 line_cycles) {
    Bus& bus = cpu.bus;
    for (u32 line_end = bus.cycle / line_cycles * line_cycles; warp_any(bus.budget > 0);) {
      line_end += line_cycles;
      while (bus.budget > 0 && i32(line_end - bus.cycle) > 0) bus.budget--, cpu.step();
      if (bus.budget > 0) bus.end_line();
    }
  }
#else
  // Run until the budget is spent. A CPU core is fastest with a specialised body for each opcode, from which it jumps
  // straight to the next one's. An indirect jump costs more than a test, so the likeliest successors are tried first.
  static OUTLINE void run(Cpu& stored, u32) {
    Cpu cpu = stored;  // Its address goes nowhere, so it can live in registers.
#define AS_LABEL(code, operation, mode, cycles) is_common(operation, mode) ? &&opcode_##code : &&any_opcode,
    static const void* const BODIES[256] = {EACH_OPCODE(AS_LABEL)};
#define NEXT(last)                                                                          \
  if (UNLIKELY(--cpu.bus.budget < 0)) goto spent;                                           \
  next = cpu.bus.opcode();                                                                  \
  if (sets_value(last) && next == 0x85) goto opcode_0x85;     /* STA z */                   \
  if (sets_condition(last) && next == 0xD0) goto opcode_0xD0; /* BNE */                     \
  if (counts(last) && next == 0x10) goto opcode_0x10;         /* BPL */                     \
  goto* BODIES[next];
#define AS_BODY(code, operation, mode, cycles)                                              \
  opcode_##code : if constexpr (is_common(operation, mode)) {                               \
    cpu.bus.pc++, cpu.bus.carry(code), cpu.execute(Known<operation, mode, cycles>(), true); \
    NEXT(operation)                                                                         \
  }
    u32 next;
    NEXT(JAM)
    EACH_OPCODE(AS_BODY)
  any_opcode:
    stored = cpu, step_stored(stored), cpu = stored;
    NEXT(JAM)
  spent:
    cpu.bus.budget++;
    stored = cpu;
#undef AS_LABEL
#undef AS_BODY
#undef NEXT
  }

  static RARE void step_stored(Cpu& cpu) { cpu.step(); }
#endif

  // Run one instruction.
  INLINE void step() {
    const bool direct = bus.opcode() != TRAP;
    execute(INSTRUCTIONS[fetch(direct)], direct);
    if (!direct) bus.jump(u32(bus.pc));
  }

 private:
  template <class Decoded> INLINE void execute(const Decoded in, bool direct) {
    bus.cycle += in.cycles;
    u32 value = in.mode >= IMM ? fetch(direct) : a;
    u32 address = value;
    if (in.mode >= ABS) address |= fetch(direct) << 8;

    if (in.mode == ZPX || in.mode == IZX) address = u8(address + x);
    if (in.mode == ZPY) address = u8(address + y);
    if (in.mode == IZX || in.mode == IZY || in.mode == IND) address = read_pointer(address);
    if (in.mode == ABX || in.mode == ABY || in.mode == IZY) {
      const u32 index = in.mode == ABX ? x : y;
      if (in.operation < ASL) bus.cycle += (u8(address) + index) >> 8;
      address = u16(address + index);
    }

    if (in.mode == ABS && direct && (in.operation <= LDY || in.operation == BIT)) {
      bus.skip_timer_poll(address, in.operation == BIT);
    }
    if (in.mode >= ZP && in.operation < STA) value = bus.read(address);
    if (in.operation == PLA || in.operation == PLP) peek_stack(), value = pull();

    const u32 outcome = operate(in.operation, value, address);

    if (in.mode == REL) branch(outcome, value);
    else if (in.mode == ACC) a = outcome;
    else if (in.operation >= ASL && in.operation <= SHY) bus.write(address, outcome, false);
    else if (in.operation >= JMP && in.operation <= PHP) jump_or_push(in.operation, outcome, address, direct);
  }

  INLINE void jump_or_push(Operation operation, u32 value, u32 address, bool direct) {
    switch (operation) {
      case JMP: bus.jump(address); break;
      case JSR: call(direct); break;
      case RTS: peek_stack(), bus.jump(pull_address()), return_past(); break;
      case RTI: peek_stack(), set_status(pull()), bus.jump(pull_address()); break;
      case BRK: fetch(direct), push_pc(), push(status(), true), modes |= I, bus.jump(read_pointer(0xFFFE)); break;
      case JAM: bus.halt(); break;
      default: push(value);
    }
  }

  INLINE u32 fetch(bool direct) {
    const u32 byte = direct ? bus.carry(bus.code(0)) : bus.read(u32(bus.pc));
    bus.pc = direct ? bus.pc + 1 : u16(bus.pc + 1);
    return byte;
  }

  // The high byte comes from the same page as the low one.
  INLINE u32 read_pointer(u32 address) {
    const u32 low = bus.read(address);
    return low | bus.read((address & 0xFF00) | u8(address + 1)) << 8;
  }

  INLINE void push(u32 value, bool follows_write = false) {
    bus.write(0x100 | u8(s), value, follows_write);
    s = u8(s - 1);
  }
  INLINE u32 peek_stack() { return bus.read(0x100 | u8(s)); }
  INLINE u32 pull() { return s = u8(s + 1), peek_stack(); }
  INLINE void push_pc() { push(u32(bus.pc) >> 8), push(u8(bus.pc), true); }
  INLINE u32 pull_address() {
    const u32 low = pull();
    return low | pull() << 8;
  }

  // The target's high byte is fetched after the pushes.
  INLINE void call(bool direct) {
    const u32 low = fetch(direct);
    peek_stack(), push_pc();
    bus.jump(low | fetch(direct) << 8);
  }

  // RTS reads the address that it pulled, and continues after it.
  INLINE void return_past() {
    const bool direct = bus.opcode() != TRAP;
    fetch(direct);
    if (!direct) bus.jump(u32(bus.pc));
  }

  INLINE void branch(bool taken, u32 offset) {
    if (!taken) return;
    const Word target = bus.pc + static_cast<signed char>(offset);
    if (LIKELY((target ^ bus.pc) < 0x100)) bus.cycle += 1, bus.pc = target;
    else bus.cycle += 2, bus.jump(u16(target));
  }
};
