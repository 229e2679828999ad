// The 6507, with ALE's timing: all of an instruction's cycles elapse before its data accesses, and there are almost
// no dummy accesses. Decimal mode is ALE's too.
//
// A Bus holds the program counter, the `cycle` and a `budget` of instructions, and offers read, write, jump and halt.
// It also offers a shortcut for code in plain ROM: unless opcode() is TRAP, code(i) gives the instruction's bytes.
#pragma once
#include "opcodes.h"

struct Registers {
  u16 pc;
  u8 a, x, y, s, status;
  u8 jammed;
};

template <class Bus> struct Cpu {
  enum Flag : u32 { C = 0x01, Z = 0x02, I = 0x04, D = 0x08, ALWAYS = 0x30, V = 0x40, N = 0x80 };

  Bus bus;
  u32 a, x, y, s;
  u32 result;  // The last result: Z is set if its low byte is 0, and N if it has bit 7 or bit 8.
  u32 carry;   // 0 or 1
  u32 flags;   // V, D and I

  INLINE Cpu(Bus wired, Registers r) : bus(wired), a(r.a), x(r.x), y(r.y), s(r.s) { set_status(r.status); }

  INLINE void save(Registers& r) const {
    r.pc = u16(bus.pc), r.a = u8(a), r.x = u8(x), r.y = u8(y), r.s = u8(s), r.status = u8(status());
  }

#ifdef __CUDACC_RTC__
  // Run until the budget is spent. A warp is fastest with one body for all opcodes, in which lanes that run different
  // ones still share the fetch and the memory accesses. Consoles that run one game do much the same work on the same
  // line of the picture, so the lanes wait for each other there.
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

    switch (in.operation) {
      case LDA: result = a = value; break;
      case LDX: result = x = value; break;
      case LDY: result = y = value; break;
      case ORA: result = a |= value; break;
      case AND: result = a &= value; break;
      case EOR: result = a ^= value; break;
      case ADC: add(value); break;
      case SBC: subtract(value); break;
      case CMP: compare(a, value); break;
      case CPX: compare(x, value); break;
      case CPY: compare(y, value); break;
      case BIT: result = (a & value) | (value & N) << 1, set_overflow(value & V); break;
      case NOP: break;

      case ASL: value = shift_left(value, 0); break;
      case ROL: value = shift_left(value, carry); break;
      case LSR: value = shift_right(value, 0); break;
      case ROR: value = shift_right(value, carry); break;
      case INC: result = value = u8(value + 1); break;
      case DEC: result = value = u8(value - 1); break;

      case STA: value = a; break;
      case STX: value = x; break;
      case STY: value = y; break;

      case BPL: branch(!negative(), value); break;
      case BMI: branch(negative(), value); break;
      case BVC: branch(!(flags & V), value); break;
      case BVS: branch(flags & V, value); break;
      case BCC: branch(!carry, value); break;
      case BCS: branch(carry, value); break;
      case BNE: branch(u8(result), value); break;
      case BEQ: branch(!u8(result), value); break;
      case JMP: bus.jump(address); break;
      case JSR: call(direct); break;
      case RTS: peek_stack(), bus.jump(pull_address()), return_past(); break;
      case RTI: peek_stack(), set_status(pull()), bus.jump(pull_address()); break;
      case BRK: fetch(direct), push_pc(), push(status(), true), flags |= I, bus.jump(read_pointer(0xFFFE)); break;

      case PHA: push(a); break;
      case PHP: push(status()); break;
      case PLA: peek_stack(), result = a = pull(); break;
      case PLP: peek_stack(), set_status(pull()); break;
      case TAX: result = x = a; break;
      case TAY: result = y = a; break;
      case TXA: result = a = x; break;
      case TYA: result = a = y; break;
      case TSX: result = x = s; break;
      case TXS: s = x; break;
      case INX: result = x = u8(x + 1); break;
      case INY: result = y = u8(y + 1); break;
      case DEX: result = x = u8(x - 1); break;
      case DEY: result = y = u8(y - 1); break;
      case CLC: carry = 0; break;
      case SEC: carry = 1; break;
      case CLI: flags &= ~I; break;
      case SEI: flags |= I; break;
      case CLD: flags &= ~D; break;
      case SED: flags |= D; break;
      case CLV: flags &= ~V; break;

      // Undocumented. $EE and the address byte are ALE's choices for what varies between real chips.
      case LAX: result = a = x = value; break;
      case LAS: result = a = x = s &= value; break;
      case ANC: result = a &= value, carry = a >> 7; break;
      case ALR: a = shift_right(a & value, 0); break;
      case ARR: and_rotate(value); break;
      case ANE: result = a = (a | 0xEE) & x & value; break;
      case LXA: result = a = x = (a | 0xEE) & value; break;
      case SBX: compare(a & x, value), x = result; break;
      case SLO: value = shift_left(value, 0), result = a |= value; break;
      case RLA: value = shift_left(value, carry), result = a &= value; break;
      case SRE: value = shift_right(value, 0), result = a ^= value; break;
      case RRA: value = shift_right(value, carry), add(value); break;
      case DCP: value = u8(value - 1), compare(a, value); break;
      case ISC: value = u8(value + 1), subtract(value); break;
      case SAX: value = a & x; break;
      case SHA: value = a & x & ((address >> 8) + 1); break;
      case SHS: s = a & x, value = s & ((address >> 8) + 1); break;
      case SHX: value = x & ((address >> 8) + 1); break;
      case SHY: value = y & ((address >> 8) + 1); break;
      case JAM: bus.halt(); break;
    }

    if (in.mode == ACC) a = value;
    else if (in.operation >= ASL && in.operation <= SHY) bus.write(address, value, false);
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

  // RTS reads the address that it pulled, and goes on after it.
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

  INLINE bool negative() const { return result & 0x180; }
  INLINE u32 status() const { return ALWAYS | flags | carry | (u8(result) ? 0u : Z) | (negative() ? N : 0u); }
  INLINE void set_status(u32 p) { carry = p & C, flags = p & (V | D | I), result = (~p & Z) | (p & N) << 1; }
  INLINE void set_overflow(u32 bit) { flags = (flags & ~V) | bit; }

  INLINE void compare(u32 left, u32 right) { carry = left >= right, result = u8(left - right); }
  INLINE u32 shift_left(u32 value, u32 in) { return carry = value >> 7, result = u8(value << 1 | in); }
  INLINE u32 shift_right(u32 value, u32 in) { return carry = value & 1, result = value >> 1 | in << 7; }

  static INLINE u32 pack_decimal(u32 number) { return (number % 100 / 10) << 4 | number % 10; }

  INLINE void set_sum(u32 sum, u32 operand) {
    set_overflow(((a ^ sum) & (operand ^ sum) & 0x80) >> 1);
    result = a = u8(sum);
  }

  INLINE void add_binary(u32 value) {
    const u32 sum = a + value + carry;
    carry = sum >> 8;
    set_sum(sum, value);
  }

  INLINE void add(u32 value) {
    if (LIKELY(!(flags & D))) return add_binary(value);
    const u32 sum = decimal_worth(a) + decimal_worth(value) + carry;
    carry = sum > 99;
    set_sum(pack_decimal(u8(sum)), value);
  }

  INLINE void subtract(u32 value) {
    if (LIKELY(!(flags & D))) return add_binary(value ^ 0xFF);
    const u32 borrow = 1 - carry;
    i32 difference = i32(decimal_worth(a) - decimal_worth(value) - borrow);
    if (difference < 0) difference += 100;
    carry = a >= value + borrow;
    set_sum(difference < 0 ? decimal_worth(u8(difference)) : pack_decimal(u32(difference)), value);
  }

  INLINE void and_rotate(u32 value) {
    const u32 both = a & value;
    result = a = both >> 1 | carry << 7;
    set_overflow((both ^ a) & V);
    carry = both >> 7;
    if (!(flags & D)) return;
    if ((both & 0x0F) + (both & 0x01) > 5) a = (a & 0xF0) | ((a + 6) & 0x0F);
    carry = (both & 0xF0) + (both & 0x10) > 0x50;
    if (carry) a = u8(a + 0x60);
  }
};
