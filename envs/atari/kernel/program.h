// A program runs the 6507 for a frame, in place of the interpreter. It is a translated ROM (`translated.h`) or the
// profiler (`profiler.h`), and is compiled apart from the rest: `library.cpp` for a CPU and `warp.cu` for a GPU.
#pragma once
#include "console.h"

// What answers at an address. A cartridge's CHIP lies below its plain ROM, and its HOTSPOTS above.
enum Region : u32 { IN_RAM = 1, IN_TIA = 2, IN_RIOT = 4, IN_ROM = 8, IN_CHIP = 16, IN_HOTSPOTS = 32 };

// What was seen of the instruction at one offset of the image. The profiler fills it all in. A translated ROM only
// counts the instructions that it leaves to the interpreter.
struct Site {
  u32 count;
  u16 regions;    // Of its last access.
  u16 jumped_to;  // Whether control came here by a way that the code before it does not name.
  u64 windows;    // Bit i: it ran in kilobyte i of the address space.
  u64 registers;  // Bit r: it wrote to that register of the TIA.
};

// One more stands for all code outside the cartridge.
constexpr u32 SITES = ROM_BYTES + 1;

INLINE u32 site_at(const Console& console, u32 pc) {
  return is_cartridge(pc) ? console.cartridge.offset(pc) : ROM_BYTES;
}

using Program = void (*)(Console& console, Site* profile);
