// One CUDA thread, and the memory that it may touch. Every access is checked.
#pragma once
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;

struct Region {
  u64 start, size, writable;

  bool holds(u64 address, u64 bytes) const { return address - start < size && bytes <= size - (address - start); }
};

struct Thread;
struct Op;
// Runs an instruction, and returns the next, or null if the thread has to wait or has ended.
using Handler = const Op* (*)(Thread&, const Op*);

// `assemble.py` fills these in. A slot is the number of a register, or of a constant.
struct Op {
  Handler run;
  s32 block;  // Of the basic block that it begins, or -1.
  u32 guard, skipped_if;
  s32 offset;  // Added to an address; or how many instructions ahead a jump leads.
  u32 slot[6];
};

enum Space { GENERIC, GLOBAL, SHARED, LOCAL, PARAM };

// What the threads that wait for each other do once all have come. It is called for each of them.
using Exchange = u64 (*)(const Thread& thread, const Thread* warp);

struct Thread {
  u32 index, block;
  std::vector<u64> slots;
  std::vector<u8> local_bytes, param_bytes;
  Region local, param, shared;
  const std::vector<Region>* globals;
  std::vector<const Op*> returns;
  std::vector<u32> trace;

  const Op* next;  // Null once it has ended.
  // While it waits:
  const Op* waits_at;
  u32 members;  // The lanes that it waits for, or 0 for the whole block.
  Exchange exchange;

  u64& at(const Op* op, u32 operand) { return slots[op->slot[operand]]; }
  u64 operand(u32 number) const { return slots[waits_at->slot[number]]; }
  u32 lane() const { return index % 32; }

  const Op* wait(const Op* op, u32 lanes, Exchange then) {
    waits_at = op, members = lanes, exchange = then;
    next = op + 1;
    return nullptr;
  }

  [[noreturn]] void fail(const char* what) const {
    char text[200];
    snprintf(text, sizeof text, "%s, in thread %u of block %u", what, index, block);
    throw std::runtime_error(text);
  }

  template <Space SPACE> u8* access(u64 address, u64 bytes, bool store) const {
    if (SPACE == SHARED) return within(shared, shared.start + u32(address), bytes, store);
    if (SPACE == LOCAL) return within(local, local.start + address, bytes, store);
    if (SPACE == PARAM) return within(param, param.start + address, bytes, store);
    if (SPACE == GENERIC && shared.holds(address, 1)) return within(shared, address, bytes, store);
    if (SPACE == GENERIC && local.holds(address, 1)) return within(local, address, bytes, store);
    for (const Region& region : *globals) {
      if (region.holds(address, 1)) return within(region, address, bytes, store);
    }
    fail(store ? "out-of-bounds store" : "out-of-bounds load");
  }

 private:
  u8* within(const Region& region, u64 address, u64 bytes, bool store) const {
    if (!region.holds(address, bytes)) fail(store ? "out-of-bounds store" : "out-of-bounds load");
    if (address & (bytes - 1)) fail("misaligned access");
    if (store && !region.writable) fail("read-only store");
    return reinterpret_cast<u8*>(address);
  }
};
