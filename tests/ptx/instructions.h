// The PTX instructions that NVRTC uses for the emulator, by their full names. A slot holds raw bits.
#pragma once
#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <type_traits>

#include "thread.h"

inline std::map<std::string, Handler> HANDLERS;

template <class T> T from_bits(u64 raw) {
  T value;
  memcpy(&value, &raw, sizeof value);
  return value;
}

template <class T> u64 to_bits(T value) {
  u64 raw = 0;
  if constexpr (std::is_integral_v<T>) raw = u64(value);
  else memcpy(&raw, &value, sizeof value);
  return raw;
}

// Define an instruction whose result is `formula`: of a, b and c, its sources as T, or of their RAW bits.
#define RAW(number) t.at(op, number)
#define DEFINE(name, Result, formula)                                                              \
  HANDLERS[name] = [](Thread& t, const Op* op) {                                                   \
    [[maybe_unused]] const T a = from_bits<T>(RAW(1)), b = from_bits<T>(RAW(2)), c = from_bits<T>(RAW(3)); \
    RAW(0) = to_bits(Result(formula));                                                             \
    return op + 1;                                                                                 \
  }

template <class T> void define_numbers(const std::string& type) {
  DEFINE("mov" + type, T, a);
  DEFINE("selp" + type, T, RAW(3) & 1 ? a : b);
  DEFINE("setp.eq" + type, bool, a == b);
  DEFINE("setp.ne" + type, bool, a != b);
  DEFINE("setp.lt" + type, bool, a < b);
  DEFINE("setp.le" + type, bool, a <= b);
  DEFINE("setp.gt" + type, bool, a > b);
  DEFINE("setp.ge" + type, bool, a >= b);
}

template <class T> void define_floats(const std::string& type) {
  define_numbers<T>(type);
  DEFINE("add.rn" + type, T, a + b);
  DEFINE("sub.rn" + type, T, a - b);
  DEFINE("mul.rn" + type, T, a * b);
  DEFINE("div.rn" + type, T, a / b);
  DEFINE("cvt.rzi.s32" + type, s32, a);
  DEFINE("cvt.rzi.u32" + type, u32, a);
}

template <class T> void define_conversions(const std::string& type) {
  DEFINE("cvt.u16" + type, u16, a);
  DEFINE("cvt.s16" + type, s16, a);
  DEFINE("cvt.u32" + type, u32, a);
  DEFINE("cvt.s32" + type, s32, a);
  DEFINE("cvt.u64" + type, u64, a);
  DEFINE("cvt.s64" + type, s64, a);
  DEFINE("cvt.rn.f32" + type, float, a);
  DEFINE("cvt.rn.f64" + type, double, a);
}

template <class T> void define_integers(const std::string& type) {
  static constexpr u32 BITS = 8 * sizeof(T);
  using Wide = __int128;
  define_numbers<T>(type);
  define_conversions<T>(type);
  DEFINE("add" + type, T, u64(a) + u64(b));
  DEFINE("sub" + type, T, u64(a) - u64(b));
  DEFINE("neg" + type, T, -u64(a));
  DEFINE("mul.lo" + type, T, u64(a) * u64(b));
  DEFINE("mad.lo" + type, T, u64(a) * u64(b) + u64(c));
  DEFINE("mul.hi" + type, T, Wide(a) * Wide(b) >> BITS);
  DEFINE("mul.wide" + type, u64, u64(a) * u64(b));
  DEFINE("mad.wide" + type, u64, u64(a) * u64(b) + RAW(3));
  DEFINE("div" + type, T, b ? Wide(a) / b : -1);
  DEFINE("rem" + type, T, b ? Wide(a) % b : -1);
  DEFINE("min" + type, T, std::min(a, b));
  DEFINE("max" + type, T, std::max(a, b));
  DEFINE("shr" + type, T, Wide(a) >> std::min(u32(RAW(2)), BITS));
  DEFINE("bfe" + type, T, u8(RAW(3)) ? T(u64(a >> u8(RAW(2))) << (BITS - u8(RAW(3)))) >> (BITS - u8(RAW(3))) : 0);
}

inline u64 insert_bits(u64 part, u64 whole, u8 at, u8 count) {
  const u64 mask = ((1ull << count) - 1) << at;
  return (whole & ~mask) | (part << at & mask);
}

template <class T> void define_bits(const std::string& type) {
  define_numbers<T>(type);
  DEFINE("and" + type, T, a & b);
  DEFINE("or" + type, T, a | b);
  DEFINE("xor" + type, T, a ^ b);
  DEFINE("not" + type, T, ~a);
  DEFINE("shl" + type, T, u32(RAW(2)) < 8 * sizeof(T) ? u64(a) << u32(RAW(2)) : 0);
  DEFINE("popc" + type, u32, __builtin_popcountll(a));
  DEFINE("bfi" + type, T, insert_bits(a, b, u8(RAW(3)), u8(RAW(4))));
}

inline u32 reverse_bits(u32 value) {
  u32 out = 0;
  for (int i = 0; i < 32; i++) out |= (value >> i & 1) << (31 - i);
  return out;
}

inline u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 out = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const s8 byte = s8((u64(high) << 32 | low) >> 8 * (selectors & 7));
    out |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return out;
}

inline void define_others() {
  using T = u32;
  DEFINE("mov.pred", bool, a & 1);
  DEFINE("not.pred", bool, ~a & 1);
  DEFINE("and.pred", bool, a & b & 1);
  DEFINE("or.pred", bool, (a | b) & 1);
  DEFINE("xor.pred", bool, (a ^ b) & 1);
  DEFINE("brev.b32", u32, reverse_bits(a));
  DEFINE("prmt.b32", u32, permute_bytes(a, b, c));
  DEFINE("shf.l.wrap.b32", u32, (u64(b) << 32 | a) << (c & 31) >> 32);
  DEFINE("shf.l.clamp.b32", u32, (u64(b) << 32 | a) << std::min(c, 32u) >> 32);
  DEFINE("shf.r.wrap.b32", u32, (u64(b) << 32 | a) >> (c & 31));
  DEFINE("cvta.global.u64", u64, RAW(1));
  DEFINE("cvta.to.global.u64", u64, RAW(1));
  DEFINE("cvta.shared.u64", u64, RAW(1) + t.shared.start);
  DEFINE("cvta.to.shared.u64", u64, RAW(1) - t.shared.start);
  DEFINE("cvta.local.u64", u64, RAW(1) + t.local.start);
  DEFINE("cvta.to.local.u64", u64, RAW(1) - t.local.start);

  HANDLERS["atom.shared.or.b32"] = [](Thread& t, const Op* op) {
    u32& word = *reinterpret_cast<u32*>(t.access<SHARED>(RAW(1) + op->offset, 4, true));
    const u32 old = word;
    word |= u32(RAW(2));
    RAW(0) = old;
    return op + 1;
  };
}

// The address is the first operand, and the values follow.
template <Space SPACE, class T, u32 COUNT> void define_transfer(const std::string& suffix) {
  HANDLERS["ld" + suffix] = [](Thread& t, const Op* op) {
    const T* cells = reinterpret_cast<T*>(t.access<SPACE>(RAW(0) + op->offset, COUNT * sizeof(T), false));
    for (u32 i = 0; i < COUNT; i++) RAW(1 + i) = u64(cells[i]);
    return op + 1;
  };
  HANDLERS["st" + suffix] = [](Thread& t, const Op* op) {
    T* cells = reinterpret_cast<T*>(t.access<SPACE>(RAW(0) + op->offset, COUNT * sizeof(T), true));
    for (u32 i = 0; i < COUNT; i++) cells[i] = T(RAW(1 + i));
    return op + 1;
  };
}

template <Space SPACE, class T> void define_vectors(const std::string& space, const std::string& type) {
  define_transfer<SPACE, T, 1>(space + type);
  define_transfer<SPACE, T, 2>(space + ".v2" + type);
  define_transfer<SPACE, T, 4>(space + ".v4" + type);
}

template <Space SPACE> void define_space(const std::string& space) {
  define_vectors<SPACE, u8>(space, ".u8");
  define_vectors<SPACE, u16>(space, ".u16");
  define_vectors<SPACE, u32>(space, ".u32");
  define_vectors<SPACE, u64>(space, ".u64");
  define_transfer<SPACE, s8, 1>(space + ".s8");
  define_transfer<SPACE, s16, 1>(space + ".s16");
  define_transfer<SPACE, s32, 1>(space + ".s32");
}

// These that begin with a dot are the assembler's own.
inline void define_control() {
  HANDLERS["bra"] = [](Thread&, const Op* op) { return op + op->offset; };
  // A `bra` to each target follows it.
  HANDLERS["brx.idx"] = [](Thread& t, const Op* op) {
    if (u32(RAW(0)) >= u32(op->offset)) t.fail("a jump past the end of its table");
    return op + 1 + u32(RAW(0));
  };
  HANDLERS["call"] = [](Thread& t, const Op* op) {
    t.returns.push_back(op + 1);
    return op + op->offset;
  };
  HANDLERS["ret"] = [](Thread& t, const Op*) {
    const Op* back = t.returns.back();
    t.returns.pop_back();
    return t.next = back;
  };
  HANDLERS[".nothing"] = [](Thread&, const Op* op) { return op + 1; };
  HANDLERS[".copy_param"] = [](Thread& t, const Op* op) {
    memcpy(&t.param_bytes[RAW(0)], &t.param_bytes[RAW(1)], op->offset);
    return op + 1;
  };
  // The offset is the width of a part, in bits.
  HANDLERS[".pack"] = [](Thread& t, const Op* op) {
    u64 whole = 0;
    for (s32 i = 0; i * op->offset < 64 && i < 4; i++) {
      whole = insert_bits(RAW(1 + i), whole, i * op->offset, op->offset);
    }
    RAW(0) = whole;
    return op + 1;
  };
  HANDLERS[".unpack"] = [](Thread& t, const Op* op) {
    const u64 whole = RAW(0);
    for (s32 i = 0; i * op->offset < 64 && i < 4; i++) RAW(1 + i) = whole >> i * op->offset;
    return op + 1;
  };
}

inline u64 ballot(const Thread& t, const Thread* warp) {
  u32 votes = 0;
  for (u32 lane = 0; lane < 32; lane++) votes |= t.members >> lane & 1 ? u32(warp[lane].operand(1) & 1) << lane : 0;
  return votes;
}

// The operands are the result, the value, the lane or distance, the clamp, and the members.
inline u64 shuffle(const Thread& t, const Thread* warp, s32 source) {
  if (t.operand(3) >> 8 & 31) t.fail("a shuffle of less than a warp");
  if (source < 0 || source > 31) source = s32(t.lane());
  if (!(t.members >> source & 1)) t.fail("a shuffle from a lane that takes no part");
  return u32(warp[source].operand(1));
}

inline const Op* meet(Thread& t, const Op* op, u32 members_at, Exchange exchange) {
  const u32 members = u32(RAW(members_at));
  if (!(members >> t.lane() & 1)) t.fail("a lane is not in its own mask");
  return t.wait(op, members, exchange);
}

#define DEFINE_MEETING(name, members_at, formula)                                                        \
  HANDLERS[name] = [](Thread& waiting, const Op* op) {                                                   \
    const Exchange exchange = [](const Thread& t, [[maybe_unused]] const Thread* warp) { return u64(formula); }; \
    return meet(waiting, op, members_at, exchange);                                                      \
  }

inline void define_meetings() {
  HANDLERS["bar.sync"] = [](Thread& t, const Op* op) { return t.wait(op, 0, nullptr); };
  DEFINE_MEETING("bar.warp.sync", 0, t.operand(0));
  // PTX does not say which lane is elected, so code must not count on the first.
  DEFINE_MEETING("elect.sync", 1, t.members >> 5 & 1 ? 5 : __builtin_ctz(t.members));
  DEFINE_MEETING("vote.sync.any.pred", 2, ballot(t, warp) != 0);
  DEFINE_MEETING("vote.sync.all.pred", 2, ballot(t, warp) == t.members);
  DEFINE_MEETING("vote.sync.ballot.b32", 2, ballot(t, warp));
  DEFINE_MEETING("shfl.sync.idx.b32", 4, shuffle(t, warp, t.operand(2) & 31));
  DEFINE_MEETING("shfl.sync.up.b32", 4, shuffle(t, warp, s32(t.lane() - (t.operand(2) & 31))));
  DEFINE_MEETING("shfl.sync.down.b32", 4, shuffle(t, warp, s32(t.lane() + (t.operand(2) & 31))));
  DEFINE_MEETING("shfl.sync.bfly.b32", 4, shuffle(t, warp, s32(t.lane() ^ (t.operand(2) & 31))));
}

inline void define_all() {
  define_conversions<u8>(".u8"), define_conversions<s8>(".s8");
  define_integers<u16>(".u16"), define_integers<u32>(".u32"), define_integers<u64>(".u64");
  define_integers<s16>(".s16"), define_integers<s32>(".s32"), define_integers<s64>(".s64");
  define_bits<u16>(".b16"), define_bits<u32>(".b32"), define_bits<u64>(".b64");
  define_floats<float>(".f32"), define_floats<double>(".f64");
  define_space<GENERIC>(""), define_space<GLOBAL>(".global"), define_space<SHARED>(".shared");
  define_space<LOCAL>(".local"), define_space<PARAM>(".param");
  define_others(), define_control(), define_meetings();
}
