// The console: it wires the chips to the bus and runs them for one frame.
#pragma once
#include "alu.h"
#include "cartridge.h"
#include "memory_map.h"
#include "riot.h"
#include "tia.h"

#ifndef __CUDACC_RTC__
#include <utility>
#endif

// The part of a TV frame that ALE keeps.
struct Format {
  u32 top, height;  // lines
  u32 pal;
};

// All that is fixed about a cartridge and the console that it sits in.
struct Hardware {
  Format formats[2];  // In play, and while ALE probes a ROM's format after loading it.
  Wiring wiring;
  u32 shows_hmove_blank;
  Rom rom;
};

struct FrameState {
  u32 cycle;      // Since line 0.
  u32 began_at;   // cycle
  u8 buffer;      // Which of the two screens is being drawn.
  u8 unfinished;  // The last frame ran out of instructions, and the next continues it.
  u8 dimmed;      // An unfinished frame's undrawn lines have been dimmed.
  u8 probing;
  u8 bus_byte;    // What the data bus last carried. The TIA leaves some of its lines undriven.
  u8 spare[3];
};

// A console between frames, but for its screens. Any bytes at all are safe to load.
struct ConsoleState {
  u8 ram[128];
  FrameState frame;
  Registers registers;
  CartridgeState cartridge;
  Controls controls;
  Timer timer;
  TiaState tia;
  u8 spare[4];
};

struct Console : FrameState {
  static constexpr i32 INSTRUCTIONS_PER_FRAME = 25000;

  alignas(4) u8 ram[128];
  Registers registers;
  Controls controls;
  Timer timer;
  Cartridge cartridge;
  Tia tia;
  const Hardware* hardware;
  u8* screens;
  u32 reached;  // The last frame left the screen alone from this clock on.
  i32 budget;   // Instructions left in this frame. It is negative once the program has ended the frame.

  INLINE void load(const ConsoleState& saved, const Hardware& fixed, u8* two_screens) {
    static_cast<FrameState&>(*this) = saved.frame;
    copy_words(ram, saved.ram, sizeof(ram));
    registers = saved.registers, controls = saved.controls, timer = saved.timer;
    cartridge.load(saved.cartridge, fixed.rom), tia.load(saved.tia), timer.sanitize();
    hardware = &fixed, screens = two_screens, tia.shows_hmove_blank = fixed.shows_hmove_blank;
    buffer &= 1, probing &= 1;
  }

  INLINE void store(ConsoleState& saved) const {
    copy_words(saved.ram, ram, sizeof(ram));
    saved.frame = *this, saved.registers = registers, saved.controls = controls, saved.timer = timer;
    cartridge.store(saved.cartridge), tia.store(saved.tia);
  }

  INLINE const Format& format() const { return hardware->formats[probing]; }
  INLINE u32 screen_size() const { return hardware->formats[0].height * WIDTH; }
  INLINE u8* screen(u32 which) const { return screens + which * screen_size(); }

  // Power-cycle the chips. RAM survives, and so does an unfinished frame, which then draws from line 0.
  INLINE void reset(u32 timer_draw) {
    cycle = began_at = 0;
    tia.load(TiaState{});
    timer.write(2, 25 + timer_draw % 75, 0);
    controls.direction_a = 0;
    cartridge.reset();
    const u32 low = cartridge.read(0xFFFC, 0);
    bus_byte = u8(cartridge.read(0xFFFD, 0));
    registers = {u16(low | bus_byte << 8), 0, 0, 0, 0xFF, 0, 0};
    u32* words = reinterpret_cast<u32*>(screens);
    for (u32 i = 0, count = screen_size() / 2; i < count; i++) words[i] = 0;
  }

  // Run one frame, if `wanted`; the other lanes of a warp only keep it company.
  // `processor(console, wanted)` runs the 6507 until the budget is spent.
  template <class Processor> INLINE void run_frame(const Processor& processor, bool wanted, bool painted) {
    if (wanted) {
      if (!unfinished) begin_frame();
      tia.open_window(format().height, painted ? screen(buffer) : nullptr);
      tia.overrun_at = (format().pal ? 343 : 291) * LINE_CYCLES;
      budget = registers.jammed ? 0 : INSTRUCTIONS_PER_FRAME;
    }
    processor(*this, wanted);
    if (!wanted) return;
    unfinished = budget == 0;
    reached = tia.close_window();
  }

  // ALE dims the part of the screen that an unfinished frame has not reached, once.
  INLINE void dim_unfinished_frame() {
    if (!unfinished || dimmed) return;
    dimmed = 1;
    if (!tia.screen) return;
    const u32 row = greater(cycle / LINE_CYCLES, format().top) - format().top;
    for (u32 i = lesser(row, format().height) * WIDTH; i < format().height * WIDTH; i++)
      tia.screen[i] = (tia.screen[i] & 15) >> 1;
  }

  // `floating` is the byte that the data bus last carried.
  INLINE u32 read_tia(u32 address, u32 now, u32 floating) {
    return tia.read(address & 15, now, began_at, controls, hardware->wiring) | (floating & 0x3F);
  }

  INLINE u32 read_riot(u32 address, u32 now) {
    if (address & 4) return address & 1 ? timer.read_flag(now) : timer.read_count(now);
    return address & 2 ? (address & 1 ? 0 : controls.switches) : address & 1 ? controls.direction_a : controls.port_a;
  }

  INLINE void write_riot(u32 address, u32 value, u32 now) {
    if ((address & 0x14) == 0x14) timer.write(address & 3, value, now);
    else if ((address & 7) == 1) controls.direction_a = u8(value);
  }

  // Any address but RAM's.
  OUTLINE u32 read_device(u32 address, u32 now) {
    if (is_cartridge(address)) return cartridge.read(address, now);
    return is_tia(address) ? read_tia(address, now, bus_byte) : read_riot(address, now);
  }

  // Any address but RAM's and the TIA's.
  RARE void write_device(u32 address, u32 value, u32 now) {
    if (is_cartridge(address)) cartridge.write(address, value);
    else write_riot(address, value, now);
  }

#if defined(__CUDACC_RTC__) || defined(HAS_PROGRAM)
  OUTLINE bool write_tia(u32 r, u32 value, u32 now) { return tia.write(r, value, now); }
#else
  // As with opcodes, a CPU core is fastest with one specialised body for each register.
  template <u32 R> static bool write_known(Tia& tia, u32 value, u32 now) { return tia.write(R, value, now); }
  template <u32... R> INLINE bool write_tia(u32 r, u32 value, u32 now, std::integer_sequence<u32, R...>) {
    static constexpr decltype(&write_known<0>) WRITERS[] = {write_known<lesser<u32>(R, REGISTERS)>...};
    return WRITERS[r](tia, value, now);
  }
  INLINE bool write_tia(u32 r, u32 value, u32 now) {
    return write_tia(r, value, now, std::make_integer_sequence<u32, 64>());
  }
#endif

 private:
  // The line on which the last frame ended becomes line 0.
  INLINE void begin_frame() {
    const u32 lines = cycle / LINE_CYCLES, gone = lines * LINE_CYCLES;
    began_at = cycle -= gone;
    timer.written_at -= gone, cartridge.dpc.music_at -= gone;
    tia.hmove_at -= gone, tia.released_at -= gone, tia.vsync_at -= gone;
    buffer ^= 1, dimmed = 0;

    const bool blank_pending = tia.blank_end > tia.drawn;
    tia.top = u16(format().top), tia.colour_loss = u8(format().pal & lines & 1);
    tia.drawn = tia.top * LINE_CLOCKS, tia.blank_end = 0;
    if (blank_pending) tia.start_hmove_blank(tia.drawn);
  }
};
