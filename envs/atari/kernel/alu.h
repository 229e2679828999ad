// What each of the 6507's operations does to its registers and flags. The interpreter and translated code both call
// this, and add only the addressing, the time and the jumps. Decimal mode is ALE's.
#pragma once
#include "opcodes.h"

struct Registers {
  u16 pc;
  u8 a, x, y, s, status;
  u8 jammed;
};

struct Alu {
  enum Flag : u32 { C = 0x01, Z = 0x02, I = 0x04, D = 0x08, ALWAYS = 0x30, V = 0x40, N = 0x80 };

  u32 a, x, y, s;
  // The flags are kept in the forms that are quickest to set.
  u32 result;    // The last result: Z is set if its low byte is 0, and N if it has bit 7 or bit 8.
  u32 carry;     // 0 or 1
  u32 overflow;  // V is its bit 7.
  u32 modes;     // D and I

  INLINE void load(const Registers& r) {
    a = r.a, x = r.x, y = r.y, s = r.s;
    set_status(r.status);
  }

  INLINE void save(Registers& r) const {
    r.a = u8(a), r.x = u8(x), r.y = u8(y), r.s = u8(s);
    r.status = u8(status());
  }

  // Apply `operation` to `value`, which came from `address`. Returns what it stores or pushes, or whether it branches.
  INLINE u32 operate(Operation operation, u32 value, u32 address) {
    switch (operation) {
      case LDA: case PLA: result = a = value; break;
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
      case BIT: result = (a & value) | (value & N) << 1, overflow = value << 1; break;

      case ASL: return shift_left(value, 0);
      case ROL: return shift_left(value, carry);
      case LSR: return shift_right(value, 0);
      case ROR: return shift_right(value, carry);
      case INC: return result = u8(value + 1);
      case DEC: return result = u8(value - 1);

      case STA: case PHA: return a;
      case STX: return x;
      case STY: return y;
      case PHP: return status();

      case BPL: return !negative();
      case BMI: return negative();
      case BVC: return !(overflow & 0x80);
      case BVS: return overflow & 0x80;
      case BCC: return !carry;
      case BCS: return carry;
      case BNE: return u8(result);
      case BEQ: return !u8(result);

      case PLP: set_status(value); break;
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
      case CLI: modes &= ~I; break;
      case SEI: modes |= I; break;
      case CLD: modes &= ~D; break;
      case SED: modes |= D; break;
      case CLV: overflow = 0; break;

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
      case SAX: return a & x;
      case SHA: return a & x & ((address >> 8) + 1);
      case SHS: return s = a & x, s & ((address >> 8) + 1);
      case SHX: return x & ((address >> 8) + 1);
      case SHY: return y & ((address >> 8) + 1);

      case NOP: case JMP: case JSR: case RTS: case RTI: case BRK: case JAM: break;
    }
    return value;
  }

  INLINE u32 status() const {
    return ALWAYS | modes | carry | (overflow >> 1 & V) | (u8(result) ? 0u : Z) | (negative() ? N : 0u);
  }

  INLINE void set_status(u32 p) {
    carry = p & C;
    overflow = p << 1;
    modes = p & (D | I);
    result = (~p & Z) | (p & N) << 1;
  }

 private:
  INLINE bool negative() const { return result & 0x180; }

  INLINE void compare(u32 left, u32 right) { carry = left >= right, result = u8(left - right); }
  INLINE u32 shift_left(u32 value, u32 in) { return carry = value >> 7, result = u8(value << 1 | in); }
  INLINE u32 shift_right(u32 value, u32 in) { return carry = value & 1, result = value >> 1 | in << 7; }

  // Bit 8 of `sum` is the carry.
  INLINE void set_sum(u32 sum, u32 operand) {
    overflow = (a ^ sum) & (operand ^ sum);
    carry = sum >> 8;
    result = a = u8(sum);
  }

  INLINE void add(u32 value) { set_sum(UNLIKELY(modes & D) ? decimal_sum(a, value, carry) : a + value + carry, value); }

  INLINE void subtract(u32 value) {
    if (UNLIKELY(modes & D)) set_sum(decimal_difference(a, value, 1 - carry), value);
    else set_sum(a + (value ^ 0xFF) + carry, value ^ 0xFF);
  }

  static INLINE u32 pack_decimal(u32 number) { return (number % 100 / 10) << 4 | number % 10; }

  static OUTLINE u32 decimal_sum(u32 left, u32 right, u32 carried) {
    const u32 sum = decimal_worth(left) + decimal_worth(right) + carried;
    return pack_decimal(u8(sum)) | u32(sum > 99) << 8;
  }

  static OUTLINE u32 decimal_difference(u32 left, u32 right, u32 borrow) {
    i32 difference = i32(decimal_worth(left) - decimal_worth(right) - borrow);
    if (difference < 0) difference += 100;
    const u32 byte = difference < 0 ? decimal_worth(u8(difference)) : pack_decimal(u32(difference));
    return byte | u32(left >= right + borrow) << 8;
  }

  INLINE void and_rotate(u32 value) {
    const u32 both = a & value;
    result = a = both >> 1 | carry << 7;
    overflow = (both ^ a) << 1;
    carry = both >> 7;
    if (!(modes & D)) return;
    if ((both & 0x0F) + (both & 0x01) > 5) a = (a & 0xF0) | ((a + 6) & 0x0F);
    carry = (both & 0xF0) + (both & 0x10) > 0x50;
    if (carry) a = u8(a + 0x60);
  }
};
