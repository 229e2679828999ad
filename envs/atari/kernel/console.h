// The console: it wires the chips to the bus and runs them for one frame.
#pragma once
#include "cartridge.h"
#include "cpu.h"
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
  INLINE void run_frame(bool wanted, bool painted);

  // ALE dims the part of the screen that an unfinished frame has not reached, once.
  INLINE void dim_unfinished_frame() {
    if (!unfinished || dimmed) return;
    dimmed = 1;
    if (!tia.screen) return;
    const u32 row = greater(cycle / LINE_CYCLES, format().top) - format().top;
    for (u32 i = lesser(row, format().height) * WIDTH; i < format().height * WIDTH; i++)
      tia.screen[i] = (tia.screen[i] & 15) >> 1;
  }

  // The accesses that `Bus` does not make itself.
  OUTLINE u32 read_device(u32 address, u32 now) {
    if (address & 0x1000) return cartridge.read(address, now);
    if (!(address & 0x80)) return tia.read(address & 15, now, began_at, controls, hardware->wiring) | (bus_byte & 0x3F);
    if (address & 4) return address & 1 ? timer.read_flag(now) : timer.read_count(now);
    return address & 2 ? (address & 1 ? 0 : controls.switches) : address & 1 ? controls.direction_a : controls.port_a;
  }

  RARE void write_device(u32 address, u32 value, u32 now) {
    if (address & 0x1000) cartridge.write(address, value);
    else if ((address & 0x14) == 0x14) timer.write(address & 3, value, now);
    else if ((address & 7) == 1) controls.direction_a = u8(value);
  }

#ifdef __CUDACC_RTC__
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
    if (blank_pending) tia.start_hmove_blank();
  }
};

// The console as its CPU sees it. It is a local variable for the length of a frame, so that it stays in registers.
struct Bus {
  Console* console;
  Word pc;
  u32 cycle;
  i32 budget;     // Instructions left. It goes negative when the frame ends.
  // Added to the program counter, this gives the address of its entry in `Rom::opcodes`. It holds until a jump leaves
  // the page or a bank is switched; code that simply runs on meets a trap before it stops holding.
  u64 code_base = 0;

  INLINE u32 carry(u32 byte) { return console->bus_byte = u8(byte); }

  INLINE u32 read(u32 address) {
    const Cartridge& cartridge = console->cartridge;
    if (address & 0x1000) {
      if (LIKELY(cartridge.is_plain(address))) return carry(cartridge.read_plain(address));
    } else if (LIKELY((address & 0x280) == 0x80)) {
      return carry(console->ram[address & 0x7F]);
    }
    const u32 value = carry(console->read_device(address, cycle));
    if (address & 0x1000) find_code();
    return value;
  }

  INLINE void write(u32 address, u32 value, bool follows_write) {
    carry(value);
    if (!(address & 0x1080)) {
      if ((address & 0x3F) == WSYNC) {
        if (UNLIKELY(cycle >= console->tia.overrun_at)) budget = -1;
        console->tia.reach(3 * cycle);
        if (!follows_write) cycle = (cycle + LINE_CYCLES - 1) / LINE_CYCLES * LINE_CYCLES;
      } else if (UNLIKELY(console->write_tia(address & 0x3F, value, cycle))) {
        budget = -1;
      }
    } else if (LIKELY(!(address & 0x1200))) {
      console->ram[address & 0x7F] = u8(value);
    } else {
      console->write_device(address, value, cycle);
      if (address & 0x1000) find_code();
    }
  }

  // On a GPU, lanes draw together here what each would otherwise draw alone at its next change.
  INLINE void end_line() { console->tia.catch_up(); }

  INLINE void halt() { console->registers.jammed = 1, budget = 0; }

  INLINE void jump(u32 target) { pc = target, find_code(); }

  INLINE void find_code() {
    const u32 offset = pc & 0x1000 ? console->cartridge.offset(u32(pc)) : ROM_BYTES + u8(pc);
    code_base = reinterpret_cast<u64>(console->cartridge.rom->opcodes + offset) - pc;
  }

  INLINE u32 opcode() const { return *reinterpret_cast<const u8*>(code_base + pc); }
  INLINE u32 code(u32 ahead) const { return *reinterpret_cast<const u8*>(code_base + pc + ahead - sizeof(Rom::bytes)); }

  // Called before a load from `address`. If it reads the timer and the next instruction leads straight back to it, skip
  // the passes that are sure to loop: they leave nothing behind but time.
  INLINE void skip_timer_poll(u32 address, bool is_bit) {
    if (LIKELY((address & 0x1284) != 0x284)) return;
    constexpr u32 OPCODE_BPL = 0x10, OPCODE_BMI = 0x30, OPCODE_BNE = 0xD0, OPCODE_BEQ = 0xF0, BACK_TO_LOAD = 0xFB;
    const u32 branch = opcode();
    if (code(1) != BACK_TO_LOAD) return;

    const Timer& timer = console->timer;
    u32 least;  // The loop goes on while the count is at least this.
    if (address & 1) {
      if (branch != OPCODE_BPL && branch != OPCODE_BEQ) return;
      least = 0;
    } else if (branch == OPCODE_BNE && !is_bit) {
      least = 1;
    } else if (branch == OPCODE_BMI) {
      least = 128;
    } else if (branch == OPCODE_BPL && !timer.cycles_at_or_above(128, cycle - 1)) {
      least = 0;
    } else {
      return;
    }
    const u32 period = 7 + ((((pc + 2) ^ (pc - 3)) >> 8) & 1);
    const u32 passes = lesser(timer.cycles_at_or_above(least, cycle) / period, u32(budget) / 2);
    cycle += passes * period, budget -= i32(2 * passes);
  }
};

INLINE void Console::run_frame(bool wanted, bool painted) {
  Bus bus{this, 0, 0, 0};
  Registers start{};
  if (wanted) {
    if (!unfinished) begin_frame();
    tia.open_window(format().height);
    tia.screen = painted ? screen(buffer) : nullptr;
    tia.overrun_at = (format().pal ? 343 : 291) * LINE_CYCLES;
    start = registers;
    bus.cycle = cycle, bus.budget = start.jammed ? 0 : INSTRUCTIONS_PER_FRAME;
    bus.jump(start.pc);
  }
  Cpu<Bus> cpu(bus, start);
  Cpu<Bus>::run(cpu, LINE_CYCLES);
  if (!wanted) return;
  cpu.save(registers);
  cycle = cpu.bus.cycle, unfinished = cpu.bus.budget == 0;
  tia.catch_up();
  reached = tia.overshoot();
}
