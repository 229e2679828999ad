// What translated PTX runs on: checked memory, a few instructions, and a loop over a launch's threads.
// Threads run one after another, so this holds only for kernels whose threads exchange no data.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

using u8 = uint8_t; using u16 = uint16_t; using u32 = uint32_t; using u64 = uint64_t;
using s8 = int8_t; using s16 = int16_t; using s32 = int32_t; using s64 = int64_t;
using b8 = u8; using b16 = u16; using b32 = u32; using b64 = u64;
using f32 = float; using f64 = double;

constexpr u64 POISON = 0xA5A5A5A5A5A5A5A5;  // In registers and memory that nothing has written.
constexpr u16 EXIT = 0xFFFF;

struct Region {
  u64 start, size, writable;
  bool holds(u64 address, u64 bytes) const { return address - start < size && bytes <= size - (address - start); }
};

extern const std::vector<Region> TABLES;
static std::vector<Region> globals;
static Region shared, local;
static u64 r_tid, r_ntid, r_ctaid, ignored;

// If set, the number of each block that a thread enters is appended here.
u16 *trace, *trace_end;
static inline void enter(u16 block) {
  if (trace != trace_end) *trace++ = block;
}

[[noreturn]] static void fail(const char* what, u64 address, bool store) {
  char text[200];
  snprintf(text, sizeof text, "%s %s at %#lx, in thread %lu of block %lu", what, store ? "store" : "load", address, r_tid, r_ctaid);
  throw std::runtime_error(text);
}

static u64 in(const Region& region, u64 address, u64 bytes, bool store) {
  if (!region.holds(address, bytes)) fail("out-of-bounds", address, store);
  if (address & (bytes - 1)) fail("misaligned", address, store);
  if (store && !region.writable) fail("read-only", address, store);
  return address;
}

#define CHECK static __attribute__((noinline)) u64
CHECK in_shared(u64 offset, u64 bytes, bool store) { return in(shared, shared.start + u32(offset), bytes, store); }
CHECK in_local(u64 address, u64 bytes, bool store) { return in(local, address, bytes, store); }
CHECK in_global(u64 address, u64 bytes, bool store) {
  for (const Region& region : globals) {
    if (region.holds(address, 1)) return in(region, address, bytes, store);
  }
  fail("out-of-bounds", address, store);
}
CHECK in_generic(u64 address, u64 bytes, bool store) {
  if (shared.holds(address, 1)) return in(shared, address, bytes, store);
  return local.holds(address, 1) ? in_local(address, bytes, store) : in_global(address, bytes, store);
}

static u64 own_frame(u8* frame, u64 size) {
  local = {u64(memset(frame, u8(POISON), size)), size, true};
  return local.start;
}

template <class To, class From> static To pun(From from) { To to; memcpy(&to, &from, sizeof to); return to; }
static f32 as_f32(u64 raw) { return pun<f32>(u32(raw)); }
static f64 as_f64(u64 raw) { return pun<f64>(raw); }
static u64 bits(f32 value) { return pun<u32>(value); }
static u64 bits(f64 value) { return pun<u64>(value); }

// A vote only keeps finished lanes looping idly, so a lane's own answer leads to the same results.
static bool vote(bool yes, u32 members) {
  if (members != ~0u || r_ntid != 32) throw std::runtime_error("a vote needs a whole warp");
  return yes;
}

static u32 brev(u32 value) { u32 out = 0; for (int i = 0; i < 32; i++) out |= (value >> i & 1) << (31 - i); return out; }
template <class T> static T bfe(T value, u8 at, u8 count) { return count ? T(value >> at << (8 * sizeof(T) - count)) >> (8 * sizeof(T) - count) : 0; }
static u64 bfi(u64 part, u64 whole, u8 at, u8 count) { const u64 mask = ((1ul << count) - 1) << at; return (whole & ~mask) | (part << at & mask); }
static u32 prmt(u32 low, u32 high, u32 selectors) {
  u32 out = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    const s8 byte = s8((u64(high) << 32 | low) >> 8 * (selectors & 7));
    out |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return out;
}

// Returns an error message, or null.
extern "C" const char* run_grid(void (*kernel)(u8*), u8* argument, u32 blocks, u32 threads, u32 shared_bytes,
                                const Region* buffers, u32 buffer_count) {
  static std::string error;
  alignas(16) static u8 memory[48 * 1024];  // What a launch gets without opting in to more.
  if (shared_bytes > sizeof memory) return "too much shared memory";
  globals = TABLES, globals.insert(globals.end(), buffers, buffers + buffer_count);
  shared = {u64(memory), shared_bytes, true}, r_ntid = threads;
  try {
    for (r_ctaid = 0; r_ctaid < blocks; r_ctaid++) {
      memset(memory, u8(POISON), shared_bytes);
      for (r_tid = 0; r_tid < threads; r_tid++) kernel(argument);
    }
  } catch (const std::runtime_error& caught) {
    return (error = caught.what()).c_str();
  }
  return nullptr;
}
