// The TIA draws each line from a background and six objects: two players, two missiles, a ball and the playfield.
// A program rewrites its registers as the beam moves, so the image is a run of spans in which they stand still.
//
// Time is in colour clocks since line 0 of the frame. A line has 228, of which the last 160 are pixels.
// Like ALE, this keeps a position from 0 to 159 for each object in place of the hardware's counters.
#pragma once
#include "mask.h"

constexpr u32 LINE_CYCLES = 76, LINE_CLOCKS = 228, HBLANK_CLOCKS = 68;

// `clock / LINE_CLOCKS` in one instruction, for a clock below 2**24. All in or near a frame's window are.
INLINE u32 line_of(u32 clock) { return high_product(clock, u32((1ull << 32) / LINE_CLOCKS + 1)); }

// The cycle at which WSYNC lets the 6507 continue.
INLINE u32 next_line(u32 cycle) { return (cycle + LINE_CYCLES - 1) / LINE_CYCLES * LINE_CYCLES; }

enum Register : u32 {
  VSYNC, VBLANK, WSYNC, RSYNC, NUSIZ0, NUSIZ1, COLUP0, COLUP1, COLUPF, COLUBK, CTRLPF, REFP0, REFP1, PF0, PF1, PF2,
  RESP0, RESP1, RESM0, RESM1, RESBL, AUDC0, AUDC1, AUDF0, AUDF1, AUDV0, AUDV1, GRP0, GRP1, ENAM0, ENAM1, ENABL,
  HMP0, HMP1, HMM0, HMM1, HMBL, VDELP0, VDELP1, VDELBL, RESMP0, RESMP1, HMOVE, HMCLR, CXCLR, REGISTERS = 48,
};

// Bits of those registers.
enum RegisterBit : u32 {
  SWITCHED_ON = 0x02,  // VSYNC, VBLANK, ENAMx, ENABL and RESMPx
  GROUNDS_PADDLES = 0x80,  // VBLANK
  REFLECTS_FIELD = 0x01, SCORE_MODE = 0x02, FIELD_IN_FRONT = 0x04,  // CTRLPF
  REFLECTS_PLAYER = 0x08,  // REFPx
  DELAYED = 0x01,  // VDELx
  COPIES_AND_SIZE = 0x07,  // NUSIZx
};

// The first five are in the order of their reset and motion registers.
enum Object : u32 { P0, P1, M0, M1, BL, PF, OBJECTS };

// What a step of the starfield effect does to missile 0 for one line.
enum Star : u8 { STAR_PLAIN, STAR_WIDE, STAR_DARK };

INLINE u32 player_width(u32 nusiz) { return u8(0x2008100808080808ull >> 8 * (nusiz & COPIES_AND_SIZE)); }

struct ObjectsState {
  u8 reg[REGISTERS];  // As last written.
  u8 position[5];
  u8 old_graphics[2], old_ball;  // The copies that vertical delay shows.
  u8 hidden[2];                  // The player's first copy does not show on this line.
  u8 reflected;                  // The playfield's reflect bit, as adopted.
  u8 star;
};

struct BeamState {
  u32 drawn;      // Pixels before this clock are final.
  u32 blank_end;  // The clock of pixel 8 on the line that has the HMOVE blank.
  u16 collisions;
  u16 top;         // The frame's first drawn line.
  u8 star_phase;   // 0 when there is no starfield, else 1 to 4.
  u8 colour_loss;  // 1 on a PAL frame that follows one with an odd number of lines.
  u8 spare[2];
};

// All that decides the pixels from `drawn` up to `horizon`.
struct Span : BeamState, ObjectsState {
  u32 horizon;  // The clock that accesses have asked to be drawn. Drawing waits until some state changes.

  INLINE u32 player_graphics(u32 i) const { return reg[VDELP0 + i] & DELAYED ? old_graphics[i] : reg[GRP0 + i]; }
  INLINE bool missile_is_on(u32 i) const { return reg[ENAM0 + i] & ~reg[RESMP0 + i] & SWITCHED_ON; }
  INLINE bool ball_is_on() const { return (reg[VDELBL] & DELAYED ? old_ball : reg[ENABL]) & SWITCHED_ON; }

  // A bit for each object that is switched on.
  INLINE u32 find_present() const {
    const bool playfield = reg[PF0] >> 4 | reg[PF1] | reg[PF2];
    const u32 players = bool(player_graphics(0)) << P0 | bool(player_graphics(1)) << P1;
    return players | missile_is_on(0) << M0 | missile_is_on(1) << M1 | ball_is_on() << BL | playfield << PF;
  }

  INLINE bool is_blanked() const { return reg[VBLANK] & SWITCHED_ON; }
  INLINE bool has_hmove_blank(u32 line) const { return blank_end == line * LINE_CLOCKS + HBLANK_CLOCKS + 8; }

  // A few things change by themselves at the end of a line.
  INLINE bool line_change_matters() const {
    // One load takes in `hidden`, `reflected` and `star`.
    static_assert(sizeof(ObjectsState) == 60);
    return (*reinterpret_cast<const u32*>(hidden) ^ (reg[CTRLPF] & REFLECTS_FIELD) << 16) | star_phase;
  }

  // Returns a bit for each object that it changes.
  INLINE u32 change_line() {
    const u32 changed = hidden[0] << P0 | hidden[1] << P1 | (reflected != (reg[CTRLPF] & REFLECTS_FIELD)) << PF;
    hidden[0] = hidden[1] = 0;
    reflected = reg[CTRLPF] & REFLECTS_FIELD;
    if (!(star_phase | star)) return changed;
    const u32 leftwards = star_phase == 1 ? 33 : star_phase == 3 ? 17 : star_phase == 4 ? 18 : 0;
    position[M0] = u8(wrap(position[M0] + WIDTH - leftwards));
    star = star_phase == 1 ? STAR_WIDE : star_phase == 2 ? STAR_DARK : STAR_PLAIN;
    if (star_phase) star_phase = star_phase % 4 + 1;
    return changed | 1 << M0;
  }
};
