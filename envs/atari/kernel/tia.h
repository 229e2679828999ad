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

// Clocks from a write until it shows. The playfield's and RESPx's delays vary, and are set in `Tia::shows_at`.
TABLE Table<u8, 64> WRITE_DELAY([](u32 r) {
  if (register_set(VBLANK, REFP0, REFP1, GRP0, GRP1) >> r & 1) return 1;
  return register_set(NUSIZ0, NUSIZ1, RESM0, RESM1) >> r & 1 ? 8 : 0;
});

// The registers that the picture does not show.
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
    if (r < 8) return (latched(3 << 2 * r) >> 2 * r) << 6;
    if (r >= 12) return r < 14 && !((controls.buttons >> (r - 12)) & 1) ? 0x80 : 0;

    const u32 paddle = r - 8;
    if (paddle / 2 >= wiring.paddle_ports) return 0;
    const u32 ohms = paddle < 2 ? controls.resistance[paddle] : 0;
    if (ohms == 0) return 0x80;
    const u32 charged_at = released_at + ohms * 1904 / 100000;
    return !(reg[VBLANK] & GROUNDS_PADDLES) && i32(charged_at - frame_began) >= 0 && cycle > charged_at ? 0x80 : 0;
  }

  // Any write but WSYNC, which is the bus's business. Returns whether it ends the frame.
  INLINE bool write(u32 r, u32 value, u32 cycle) {
    reach(shows_at(r, cycle));
    return (!changes_nothing(r, value) && change(r, value, cycle)) || cycle >= overrun_at;
  }

  // The three steps of a write follow. First, the clock from which it shows.
  INLINE u32 shows_at(u32 r, u32 cycle) const {
    u32 delay = WRITE_DELAY.at[r];
    if (r - PF0 < 3) delay = (0x3254 >> 4 * (cycle & 3)) & 15;
    if (r - RESP0 < 2 && lands_in_copy(r - RESP0, cycle % LINE_CYCLES, 4, player_width(reg[NUSIZ0 + r - RESP0]))) {
      delay = 11;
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
        if (3 * c < 147) reflected = value & REFLECTS_FIELD;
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
        if (old >> 4 == 7 && value >> 4 == 6 && cycle - hmove_at == 21) catch_up(), star_phase = 1;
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
  INLINE bool write_vsync(u32 value, u32 cycle) {
    if (value & SWITCHED_ON) return in_vsync = 1, vsync_at = cycle, false;
    if (!in_vsync || cycle - vsync_at < LINE_CYCLES) return false;
    return in_vsync = 0, true;
  }

  static INLINE u32 player_landing(u32 c) { return 3 * c < HBLANK_CLOCKS ? 3 : wrap(3 * c - 63); }

  // Whether a reset at cycle `c` of the line puts the player within `count` pixels from pixel `from` of an old copy.
  INLINE bool lands_in_copy(u32 i, u32 c, u32 from, u32 count) const {
    const u32 past = wrap(player_landing(c) + WIDTH - position[i]) - from;
    if (count > 16) return past < count;
    return past < 80 && (copies(reg[NUSIZ0 + i] & COPIES_AND_SIZE) >> (past >> 4) & 1) && (past & 15) < count;
  }

  INLINE void reset_player(u32 i, u32 c) {
    drawn = beam_clock();  // Its delay can outlast the next instruction, which must not take the beam back.
    hidden[i] = !lands_in_copy(i, c, 0, 4);
    position[i] = u8(player_landing(c));
  }

  // A missile or the ball. ALE special-cases a few resets that fall while an HMOVE would still be moving them.
  INLINE void reset_dot(u32 object, u32 c, u32 since_hmove) {
    u32 x = 3 * c < HBLANK_CLOCKS ? 2 : wrap(3 * c - 64);
    if (object == M0 && since_hmove == 20 && c == 23) x = 8;
    if (object != M0 && since_hmove == 3 && c == 6) x = 3;
    if (object == BL && since_hmove == 6 && c == 9) x = 5;
    if (object == BL && since_hmove == 7 && c == 10) x = 6;
    if (object == BL && since_hmove == 18 && (c == 20 || c == 23)) x = 10;
    position[object] = u8(x);
    if (object == M0) star = STAR_PLAIN;
  }

  INLINE void release_missile(u32 i) {
    position[M0 + i] = u8(wrap(position[P0 + i] + player_width(reg[NUSIZ0 + i]) / 2));
    if (i == 0) star = STAR_PLAIN;
  }

  // From cycle 75 to cycle 3 of a line, HMOVE moves each object by just what its motion register says.
  INLINE bool is_usual_hmove(u32 cycle) const { return ((cycle + 1) % LINE_CYCLES <= 4) & !line_change_matters(); }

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
    const bool early = c <= 20 || c == 75;
    if (early && shows_hmove_blank) start_hmove_blank(beam_clock());
    u32 changed = hidden[0] << P0 | hidden[1] << P1 | (star != STAR_PLAIN) << M0;
    hidden[0] = hidden[1] = star_phase = 0, star = STAR_PLAIN;
    if (!early && c < 55) return changed;

    // An object takes up to `pulses` steps left. Early in the line, the longer blank also holds it back by 8.
    const i32 most = c <= 20 ? i32(70 - 3 * c) / 4 : 15, missed = early ? 0 : i32(222 - 3 * c) / 4;
    UNROLL
    for (u32 i = P0; i <= BL; i++) {
      const i32 pulses = (reg[HMP0 + i] >> 4) ^ 8;
      changed |= shift(i, (early ? 8 : 0) - greater(lesser(pulses, most) - missed, 0));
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
