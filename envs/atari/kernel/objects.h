// The TIA's registers, and the shapes of its six objects as bit masks over a line.
//
// Like ALE, this keeps a position from 0 to 159 for each object in place of the hardware's counters.
#pragma once
#include "mask.h"

enum Register : u32 {
  VSYNC, VBLANK, WSYNC, RSYNC, NUSIZ0, NUSIZ1, COLUP0, COLUP1, COLUPF, COLUBK, CTRLPF, REFP0, REFP1, PF0, PF1, PF2,
  RESP0, RESP1, RESM0, RESM1, RESBL, AUDC0, AUDC1, AUDF0, AUDF1, AUDV0, AUDV1, GRP0, GRP1, ENAM0, ENAM1, ENABL,
  HMP0, HMP1, HMM0, HMM1, HMBL, VDELP0, VDELP1, VDELBL, RESMP0, RESMP1, HMOVE, HMCLR, CXCLR, REGISTERS = 48,
};

// The first five are in the order of their reset and motion registers.
enum Object : u32 { P0, P1, M0, M1, BL, PF, OBJECTS };

// What a step of the starfield effect does to missile 0 for one line.
enum Star : u8 { STAR_PLAIN, STAR_WIDE, STAR_DARK };

// The collision latches to set, given which pairs `meet`. Bits 2r + 1 and 2r are bits 7 and 6 of collision register r.
template <class Meet> INLINE constexpr u32 latches(Meet meet) {
  return meet(M0, P1) << 1 | meet(M0, P0) << 0 | meet(M1, P0) << 3 | meet(M1, P1) << 2 | meet(P0, PF) << 5 |
         meet(P0, BL) << 4 | meet(P1, PF) << 7 | meet(P1, BL) << 6 | meet(M0, PF) << 9 | meet(M0, BL) << 8 |
         meet(M1, PF) << 11 | meet(M1, BL) << 10 | meet(BL, PF) << 13 | meet(P0, P1) << 15 | meet(M0, M1) << 14;
}

// For each set of objects, the latches that they could set.
TABLE Table<u16, 64> POSSIBLE_LATCHES([](u32 set) {
  return latches([=](u32 a, u32 b) { return set >> a & set >> b & 1; });
});

INLINE u32 player_width(u32 nusiz) { return u8(0x2008100808080808ull >> 8 * (nusiz & 7)); }

struct ObjectsState {
  u8 reg[REGISTERS];  // As last written.
  u8 position[5];
  u8 old_graphics[2], old_ball;  // The copies that vertical delay shows.
  u8 hidden[2];                  // The player's first copy does not show on this line.
  u8 reflected;                  // The playfield's reflect bit, as adopted.
  u8 star;
};

// Whatever changes an object's look, place or size must update it.
struct Objects : ObjectsState {
  u32 present;  // A bit for each object that is switched on.
  Mask mask[OBJECTS];

  // `objects` has a bit for each.
  INLINE void update_each(u32 objects) {
    if (objects & 1 << P0) update_player(0);
    if (objects & 1 << P1) update_player(1);
    if (objects & 1 << M0) update_missile(0);
    if (objects & 1 << M1) update_missile(1);
    if (objects & 1 << BL) update_ball();
    if (objects & 1 << PF) update_playfield();
  }

  // Where a player that is switched on would show with all its bits set.
  INLINE Mask player_extent(u32 i) const { return player_mask(i, (present >> (P0 + i)) & 1 ? 0xFF : 0); }

 private:
  INLINE void set(u32 object, bool on, const Mask& shown) {
    present = (present & ~(1 << object)) | u32(on) << object;
    mask[object] = shown;
  }

  INLINE Mask player_mask(u32 i, u32 shape) const {
    const u32 size = reg[NUSIZ0 + i] & 7;
    u32 x = position[i];
    // Double and quadruple players start one pixel late.
    if (size == 5 || size == 7) shape = size == 5 ? DOUBLED.at[shape] : QUADRUPLED.at[shape], x = wrap(x + 1);
    return Mask::stamp(shape, x, size + hidden[i] * NO_FIRST_COPY);
  }

  INLINE void update_player(u32 i) {
    const u32 graphics = reg[VDELP0 + i] & 1 ? old_graphics[i] : reg[GRP0 + i];
    set(P0 + i, graphics, player_mask(i, reg[REFP0 + i] & 8 ? graphics : reverse_byte(graphics)));
  }

  INLINE void update_missile(u32 i) {
    const bool on = reg[ENAM0 + i] & ~reg[RESMP0 + i] & 2;
    const u32 effect = i == 0 ? star : u8(STAR_PLAIN);
    const u32 width = 1 << (((reg[NUSIZ0 + i] >> 4) & 3) | (effect == STAR_WIDE));
    const u32 lit = on & (effect != STAR_DARK);
    set(M0 + i, on, Mask::stamp((lit << width) - lit, position[M0 + i], reg[NUSIZ0 + i] & 7));
  }

  INLINE void update_ball() {
    const u32 on = ((reg[VDELBL] & 1 ? old_ball : reg[ENABL]) >> 1) & 1, width = 1 << ((reg[CTRLPF] >> 4) & 3);
    set(BL, on, Mask::stamp((on << width) - on, position[BL], 0));
  }

  INLINE void update_playfield() {
    const u64 left = reg[PF0] >> 4 | reverse_byte(reg[PF1]) << 4 | reg[PF2] << 12;
    const u64 right = reflected ? reverse_byte(reg[PF2]) | reg[PF1] << 8 | (reverse_byte(reg[PF0]) & 15) << 16 : left;
    set(PF, left, Mask::cells(left | right << 20));
  }
};
