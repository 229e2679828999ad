// The TIA as the CPU sees it: what each register does, and when. A write sets an object's look, or strobes it to the
// beam's place or by its motion. A read gives a collision latch, a paddle or a button.
// All delays and positions are ALE's.
#pragma once
#include "controls.h"

#if defined(__CUDACC_RTC__) && defined(HAS_PROGRAM)
#include "beam_batched.h"
#else
#include "beam_direct.h"
#endif

struct TiaTimes {
  u32 hmove_at;     // cycle
  u32 released_at;  // The cycle at which VBLANK last stopped grounding the paddles.
  u32 vsync_at;     // The cycle of the last write that raised VSYNC.
  u32 in_vsync;
};

struct TiaState {
  TiaTimes times;
  BeamState beam;
  ObjectsState objects;
};

constexpr u64 register_set() { return 0; }
template <class... Rest>
constexpr u64 register_set(Register first, Rest... rest) {
  return 1ull << first | register_set(rest...);
}

// ALE's quirks. A cycle is the CPU's, counted within the line at the end of the writing instruction. A clock is a
// third of one, and the time of one pixel.

// Most writes show at once. ALE delays some by one clock, and those of sizes and missile resets by eight.
constexpr u32 SHORT_DELAY = 1, LONG_DELAY = 8;
// ALE delays a playfield write by 4, 5, 2 or 3 clocks, for a cycle of 0, 1, 2 or 3 modulo 4. A nibble each.
constexpr u32 PLAYFIELD_DELAYS = 0x3254;
// ALE adopts CTRLPF's reflect bit at once before this clock, just left of the middle, and otherwise on the next line.
constexpr u32 REFLECT_DEADLINE = 147;

// A reset puts an object at the beam's clock less its LAG. During the horizontal blank ALE gives it a fixed pixel.
constexpr u32 PLAYER_LAG = 63, PLAYER_FROM_HBLANK = 3, DOT_LAG = 64, DOT_FROM_HBLANK = 2;
// ALE hides a reset player's first copy for the line, unless it lands within this many pixels of an old copy's start.
constexpr u32 COPY_LEAD = 4;
// If it lands within the player's width after those, ALE delays the reset by this many clocks.
constexpr u32 RESET_IN_COPY_DELAY = 11;
// A player's copies begin at multiples of 16 pixels from its position, and the last such place ends at 80.
constexpr u32 COPY_PITCH = 16, COPIES_END = 80;

// ALE moves objects by their whole motion registers for an HMOVE from a line's last cycle up to USUAL_HMOVE_UNTIL.
// Up to EARLY_HMOVE_UNTIL it cuts the motion short, then it moves nothing, and from LATE_HMOVE_FROM it moves only left.
constexpr u32 LAST_CYCLE = LINE_CYCLES - 1, USUAL_HMOVE_UNTIL = 3, EARLY_HMOVE_UNTIL = 20, LATE_HMOVE_FROM = 55;
// Motion comes as up to 15 pulses of a pixel each, 4 clocks apart. ALE counts an early HMOVE's pulses before clock 70,
// and drops a late one's before clock 222.
constexpr i32 MOST_PULSES = 15, PULSE_CLOCKS = 4, EARLY_PULSES_END = 70, LATE_PULSES_BEGIN = 222;
// An early HMOVE lengthens the blank by 8 pixels, which moves every object right by as many.
constexpr i32 HMOVE_BLANK_PIXELS = 8;
// ALE starts the starfield effect when missile 0's motion goes from 7 to 6 exactly 21 cycles after an HMOVE.
constexpr u32 STARFIELD_FROM = 7, STARFIELD_TO = 6, STARFIELD_AFTER = 21;

// In ALE a paddle's capacitor takes 0.01904 cycles for each ohm to charge.
constexpr u32 CHARGE_CYCLES = 1904, CHARGE_OHMS = 100000;
// The registers for reading: 8 of collision latches, 4 of paddles and 2 of buttons. An input is in bit 7.
constexpr u32 INPT0 = 8, INPT4 = 12, INPT5 = 13, INPUT_HIGH = 0x80;

// Clocks from a write until it shows. The playfield's and RESPx's delays vary, and are set in `Tia::shows_at`.
TABLE Table<u8, 64> WRITE_DELAY([](u32 r) -> u32 {
  if (register_set(VBLANK, REFP0, REFP1, GRP0, GRP1) >> r & 1) return SHORT_DELAY;
  return register_set(NUSIZ0, NUSIZ1, RESM0, RESM1) >> r & 1 ? LONG_DELAY : 0;
});

// The registers that the screen does not show.
constexpr u64 UNSEEN =
    register_set(VSYNC, RSYNC, AUDC0, AUDC1, AUDF0, AUDF1, AUDV0, AUDV1, HMP0, HMP1, HMM0, HMM1, HMBL, HMCLR);

// Those for which the same value again may do nothing.
constexpr u64 MAY_REPEAT = register_set(VBLANK, COLUP0, COLUP1, COLUPF, COLUBK, REFP0, REFP1, PF0, PF1, PF2, GRP0, GRP1,
                                        ENAM0, ENAM1, ENABL, VDELP0, VDELP1, VDELBL, RESMP0, RESMP1);

struct Tia : TiaTimes, Beam {
  u32 shows_hmove_blank;
  u32 overrun_at;  // A write from this cycle on ends the frame.

  INLINE void load(const TiaState& saved) {
    static_cast<TiaTimes&>(*this) = saved.times;
    static_cast<BeamState&>(*this) = saved.beam;
    static_cast<ObjectsState&>(*this) = saved.objects;
    for (u8& x : position) x %= WIDTH;
    hidden[0] &= 1, hidden[1] &= 1, colour_loss &= 1;
    update_all();
  }

  INLINE void store(TiaState& saved) const { saved.times = *this, saved.beam = *this, saved.objects = *this; }

  // Bits 7 and 6 of register `r`. `frame_began` is the cycle at which the frame did.
  INLINE u32 read(u32 r, u32 cycle, u32 frame_began, const Controls& controls, const Wiring& wiring) {
    reach(3 * cycle);
    if (r < INPT0) return (latched(3 << 2 * r) >> 2 * r) << 6;
    if (r >= INPT4) return r <= INPT5 && !((controls.buttons >> (r - INPT4)) & 1) ? INPUT_HIGH : 0;

    const u32 paddle = r - INPT0;
    if (paddle / 2 >= wiring.paddle_ports) return 0;
    const u32 ohms = paddle < 2 ? controls.resistance[paddle] : 0;
    if (ohms == 0) return INPUT_HIGH;
    const u32 charged_at = released_at + ohms * CHARGE_CYCLES / CHARGE_OHMS;
    // ALE also reads 0 from a paddle that was charged before the frame began.
    return !(reg[VBLANK] & GROUNDS_PADDLES) && i32(charged_at - frame_began) >= 0 && cycle > charged_at
               ? INPUT_HIGH : 0;
  }

  // Any write but WSYNC, which is the bus's business. Returns whether it ends the frame.
  INLINE bool write(u32 r, u32 value, u32 cycle) {
    reach(shows_at(r, cycle));
    return (!changes_nothing(r, value) && change(r, value, cycle)) || cycle >= overrun_at;
  }

  // The three steps of a write follow. First, the clock from which it shows.
  INLINE u32 shows_at(u32 r, u32 cycle) const {
    u32 delay = WRITE_DELAY.at[r];
    if (r - PF0 < 3) delay = (PLAYFIELD_DELAYS >> 4 * (cycle & 3)) & 15;
    if (r - RESP0 < 2 &&
        lands_in_copy(r - RESP0, cycle % LINE_CYCLES, COPY_LEAD, player_width(reg[NUSIZ0 + r - RESP0]))) {
      delay = RESET_IN_COPY_DELAY;
    }
    return 3 * cycle + delay;
  }

  // Most writes repeat a value.
  INLINE bool changes_nothing(u32 r, u32 value) const {
    if (r >= REGISTERS) return true;
    if (!(MAY_REPEAT >> r & 1)) return false;
    if (r - GRP0 >= 2) return reg[r] == value;
    return !((reg[r] ^ value) | (old_graphics[GRP1 - r] ^ reg[GRP0 + GRP1 - r]) | (old_ball ^ reg[ENABL]));
  }

  // Returns whether the write ends the frame.
  INLINE bool change(u32 r, u32 value, u32 cycle) {
    constexpr u64 COLOURS = register_set(COLUP0, COLUP1, COLUPF, COLUBK);
    if (r == HMOVE && LIKELY(is_usual_hmove(cycle))) return usual_hmove(value, cycle), false;
    const u32 c = cycle % LINE_CYCLES, old = reg[r];
    if (!((screen ? UNSEEN : UNSEEN | COLOURS) >> r & 1)) catch_up();
    reg[r] = u8(value);

    u32 changed = 0;  // A bit for each object to update.
    switch (r) {
      case VSYNC: return write_vsync(value, cycle);
      case VBLANK:
        if (old & ~value & GROUNDS_PADDLES) released_at = cycle;
        break;
      case NUSIZ0: star = STAR_PLAIN, hidden[0] = 0, changed = 1 << P0 | 1 << M0; break;
      case NUSIZ1: hidden[1] = 0, changed = 1 << P1 | 1 << M1; break;
      case CTRLPF:
        if (3 * c < REFLECT_DEADLINE) reflected = value & REFLECTS_FIELD;
        changed = 1 << BL | 1 << PF;
        break;
      case PF0: case PF1: case PF2: changed = 1 << PF; break;
      case RESP0: case RESP1: reset_player(r - RESP0, c), changed = 1 << (r - RESP0); break;
      case RESM0: case RESM1: case RESBL: reset_dot(r - RESP0, c, cycle - hmove_at), changed = 1 << (r - RESP0); break;
      case GRP0:
        old_graphics[1] = reg[GRP1];
        changed = (~reg[VDELP0] & DELAYED) << P0 | (reg[VDELP1] & DELAYED) << P1;
        break;
      case GRP1:
        old_graphics[0] = reg[GRP0], old_ball = reg[ENABL];
        changed = (reg[VDELP0] & DELAYED) << P0 | (~reg[VDELP1] & DELAYED) << P1 | (reg[VDELBL] & DELAYED) << BL;
        break;
      case REFP0: case VDELP0: changed = 1 << P0; break;
      case REFP1: case VDELP1: changed = 1 << P1; break;
      case ENAM0: case ENAM1: case ENABL: changed = 1 << (M0 + r - ENAM0); break;
      case VDELBL: changed = 1 << BL; break;
      case RESMP0: case RESMP1:
        if (old & ~value & SWITCHED_ON) release_missile(r - RESMP0);
        changed = 1 << (M0 + r - RESMP0);
        break;
      case HMM0:
        if (old >> 4 == STARFIELD_FROM && value >> 4 == STARFIELD_TO && cycle - hmove_at == STARFIELD_AFTER) {
          catch_up(), star_phase = 1;
        }
        break;
      case HMOVE: changed = move(c), hmove_at = cycle; break;
      case HMCLR:
        for (u32 i = HMP0; i <= HMBL; i++) reg[i] = 0;
        break;
      case CXCLR: clear_latches(); break;
    }
    update_each(changed);
    return false;
  }

 private:
  // ALE ends a frame when VSYNC falls after a line or more.
  INLINE bool write_vsync(u32 value, u32 cycle) {
    if (value & SWITCHED_ON) return in_vsync = 1, vsync_at = cycle, false;
    if (!in_vsync || cycle - vsync_at < LINE_CYCLES) return false;
    return in_vsync = 0, true;
  }

  static INLINE u32 player_landing(u32 c) {
    return 3 * c < HBLANK_CLOCKS ? PLAYER_FROM_HBLANK : wrap(3 * c - PLAYER_LAG);
  }

  // Whether a reset at cycle `c` of the line puts the player within `count` pixels from pixel `from` of an old copy.
  INLINE bool lands_in_copy(u32 i, u32 c, u32 from, u32 count) const {
    const u32 past = wrap(player_landing(c) + WIDTH - position[i]) - from;
    if (count > COPY_PITCH) return past < count;
    return past < COPIES_END && (copies(reg[NUSIZ0 + i] & COPIES_AND_SIZE) >> past / COPY_PITCH & 1) &&
           past % COPY_PITCH < count;
  }

  INLINE void reset_player(u32 i, u32 c) {
    drawn = beam_clock();  // Its delay can outlast the next instruction, which must not take the beam back.
    hidden[i] = !lands_in_copy(i, c, 0, COPY_LEAD);
    position[i] = u8(player_landing(c));
  }

  // A dot is a missile or the ball. ALE has a pixel of its own for a few resets that fall while an HMOVE would still be
  // moving the dot. They follow no rule: each is one pair of the cycles since that HMOVE and the cycle in the line.
  INLINE void reset_dot(u32 object, u32 c, u32 since_hmove) {
    u32 x = 3 * c < HBLANK_CLOCKS ? DOT_FROM_HBLANK : wrap(3 * c - DOT_LAG);
    if (object == M0 && since_hmove == 20 && c == 23) x = 8;  // Battle Zone does this.
    if (object != M0 && since_hmove == 3 && c == 6) x = 3;  // Pitfall II, with missile 1.
    if (object == BL && since_hmove == 6 && c == 9) x = 5;
    if (object == BL && since_hmove == 7 && c == 10) x = 6;  // Robotank.
    if (object == BL && since_hmove == 18 && (c == 20 || c == 23)) x = 10;
    position[object] = u8(x);
    if (object == M0) star = STAR_PLAIN;
  }

  INLINE void release_missile(u32 i) {
    position[M0 + i] = u8(wrap(position[P0 + i] + player_width(reg[NUSIZ0 + i]) / 2));
    if (i == 0) star = STAR_PLAIN;
  }

  // Whether it moves each object by just what its motion register says.
  INLINE bool is_usual_hmove(u32 cycle) const {
    return ((cycle + 1) % LINE_CYCLES <= USUAL_HMOVE_UNTIL + 1) & !line_change_matters();
  }

  // Many programs strobe it on every line, often with nothing to move. Then only its blank can show.
  INLINE void usual_hmove(u32 value, u32 cycle) {
    static_assert(HMP0 % 4 == 0 && HMBL == HMP0 + 4);  // One load takes in the first four.
    const bool moves = (*reinterpret_cast<const u32*>(reg + HMP0) | reg[HMBL]) & 0xF0F0F0F0;
    if (moves || screen) catch_up();
    if (shows_hmove_blank) start_hmove_blank(beam_clock());
    reg[HMOVE] = u8(value);
    hmove_at = cycle;
    if (!moves) return;
    u32 changed = 0;
    UNROLL
    for (u32 i = P0; i <= BL; i++) changed |= shift(i, -(static_cast<signed char>(reg[HMP0 + i]) >> 4));
    update_each(switched_on(changed));
  }

  // HMOVE, at cycle `c` of the line. The whole motion happens at once. Returns the objects to update.
  INLINE u32 move(u32 c) {
    const bool early = c <= EARLY_HMOVE_UNTIL || c == LAST_CYCLE;
    if (early && shows_hmove_blank) start_hmove_blank(beam_clock());
    u32 changed = hidden[0] << P0 | hidden[1] << P1 | (star != STAR_PLAIN) << M0;
    hidden[0] = hidden[1] = star_phase = 0, star = STAR_PLAIN;
    if (!early && c < LATE_HMOVE_FROM) return changed;

    const i32 most = c <= EARLY_HMOVE_UNTIL ? i32(EARLY_PULSES_END - 3 * c) / PULSE_CLOCKS : MOST_PULSES;
    const i32 missed = early ? 0 : i32(LATE_PULSES_BEGIN - 3 * c) / PULSE_CLOCKS;
    UNROLL
    for (u32 i = P0; i <= BL; i++) {
      const i32 pulses = (reg[HMP0 + i] >> 4) ^ 8;  // The nibble's -8 to 7, as 0 to 15 steps left.
      changed |= shift(i, (early ? HMOVE_BLANK_PIXELS : 0) - greater(lesser(pulses, most) - missed, 0));
    }
    return switched_on(changed);
  }

  // Returns the object's bit if it moves.
  INLINE u32 shift(u32 object, i32 rightwards) {
    if (!rightwards) return 0;
    position[object] = u8(wrap(wrap(u32(position[object] + rightwards + i32(WIDTH)))));
    return 1 << object;
  }
};
