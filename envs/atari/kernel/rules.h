// A stack machine for a game's rules, which are data. `expressions.py` compiles them, and bounds the stack's depth
// and every index.
#pragma once
#include "console.h"

// A game's own variables follow these.
enum Variable : u32 { SCORE, CHANGE, TERMINAL, REWARD, LIVES, VARIABLES = 16 };

constexpr u32 STACK_DEPTH = 16;

struct Term {
  enum Kind : i32 {
    END, STORE, CHOOSE,
    CONSTANT, RAM, DECIMAL_RAM, NOW, OLD, WAS,  // These push a value.
    SUM, DIFFERENCE, PRODUCT, QUOTIENT, REMAINDER, BITS, SHIFT, MINIMUM, MAXIMUM, EQUAL, UNEQUAL, LESS, AT_MOST,
  };
  Kind kind;
  i32 argument;
};

struct Variables {
  i32 at[VARIABLES];
};

// RAM is at $80 to $FF, and the Superchip's at $1080 to $10FF.
INLINE u32 peek(const Console& console, i32 address) {
  if (!(address & 0x1000)) return console.ram[address & 0x7F];
  return console.cartridge.rom->superchip ? console.cartridge.ram[address & 0x7F] : 0;
}

INLINE i32 combine(Term::Kind kind, i32 a, i32 b) {
  switch (kind) {
    case Term::SUM: return i32(u32(a) + u32(b));
    case Term::DIFFERENCE: return i32(u32(a) - u32(b));
    case Term::PRODUCT: return i32(u32(a) * u32(b));
    case Term::QUOTIENT: return b > 0 ? a / b : 0;
    case Term::REMAINDER: return b > 0 ? a % b : 0;
    case Term::BITS: return a & b;
    case Term::SHIFT: return a >> (b & 31);
    case Term::MINIMUM: return lesser(a, b);
    case Term::MAXIMUM: return greater(a, b);
    case Term::EQUAL: return a == b;
    case Term::UNEQUAL: return a != b;
    case Term::LESS: return a < b;
    default: return a <= b;
  }
}

// Run terms up to END, updating `now`, and return the value left on top. `was` is a byte that a start remembered.
INLINE i32 evaluate(const Term* term, const Console& console, Variables& now, u32 was = 0) {
  const Variables old = now;
  i32 stack[STACK_DEPTH], top = 0;
  u32 depth = 0;
  for (; term->kind != Term::END; term++) {
    const i32 argument = term->argument;
    switch (term->kind) {
      case Term::STORE: now.at[argument] = top, top = stack[--depth]; break;
      case Term::CHOOSE: depth -= 2, top = top ? stack[depth] : stack[depth + 1]; break;
      case Term::CONSTANT: stack[depth++] = top, top = argument; break;
      case Term::RAM: stack[depth++] = top, top = i32(peek(console, argument)); break;
      case Term::DECIMAL_RAM: stack[depth++] = top, top = i32(decimal_worth(peek(console, argument))); break;
      case Term::NOW: stack[depth++] = top, top = now.at[argument]; break;
      case Term::OLD: stack[depth++] = top, top = old.at[argument]; break;
      case Term::WAS: stack[depth++] = top, top = i32(was); break;
      default: top = combine(term->kind, stack[--depth], top);
    }
  }
  return top;
}
