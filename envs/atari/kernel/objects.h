// The TIA's registers, and the shapes of its six objects as bit masks over a line.
//
// Like ALE, this keeps a position from 0 to 159 for each object in place of the hardware's counters.
#pragma once
#include "platform.h"

constexpr u32 WIDTH = 160, WORDS = WIDTH / 32;

enum Register : u32 {
  VSYNC, VBLANK, WSYNC, RSYNC, NUSIZ0, NUSIZ1, COLUP0, COLUP1, COLUPF, COLUBK, CTRLPF, REFP0, REFP1, PF0, PF1, PF2,
  RESP0, RESP1, RESM0, RESM1, RESBL, AUDC0, AUDC1, AUDF0, AUDF1, AUDV0, AUDV1, GRP0, GRP1, ENAM0, ENAM1, ENABL,
  HMP0, HMP1, HMM0, HMM1, HMBL, VDELP0, VDELP1, VDELBL, RESMP0, RESMP1, HMOVE, HMCLR, CXCLR, REGISTERS = 48,
};

// The first five are in the order of their reset and motion registers.
enum Object : u32 { P0, P1, M0, M1, BL, PF, OBJECTS };

// What a step of the starfield effect does to missile 0 for one line.
enum Star : u8 { STAR_PLAIN, STAR_WIDE, STAR_DARK };

// The collision latches that these masks set: bits 2r + 1 and 2r are bits 7 and 6 of collision register r.
template <class Mask> INLINE constexpr u32 latches(const Mask (&m)[OBJECTS]) {
  const auto pair = [](Mask a, Mask b, u32 bit) { return u32((a & b) != 0) << bit; };
  return pair(m[M0], m[P1], 1) | pair(m[M0], m[P0], 0) | pair(m[M1], m[P0], 3) | pair(m[M1], m[P1], 2) |
         pair(m[P0], m[PF], 5) | pair(m[P0], m[BL], 4) | pair(m[P1], m[PF], 7) | pair(m[P1], m[BL], 6) |
         pair(m[M0], m[PF], 9) | pair(m[M0], m[BL], 8) | pair(m[M1], m[PF], 11) | pair(m[M1], m[BL], 10) |
         pair(m[BL], m[PF], 13) | pair(m[P0], m[P1], 15) | pair(m[M0], m[M1], 14);
}

// The bits that two or more of these masks have.
template <class Mask> INLINE Mask shared_bits(const Mask (&masks)[OBJECTS]) {
  Mask once = 0, twice = 0;
  for (Mask mask : masks) twice |= once & mask, once |= mask;
  return twice;
}

// For each set of objects, the latches that they could set.
TABLE Table<u16, 64> POSSIBLE_LATCHES([](u32 set) {
  const u32 on[OBJECTS] = {set & 1, set >> 1 & 1, set >> 2 & 1, set >> 3 & 1, set >> 4 & 1, set >> 5 & 1};
  return latches(on);
});

// A byte with each bit repeated.
INLINE constexpr u32 stretch(u32 byte, u32 times) {
  u32 wide = 0;
  for (u32 i = 0; i < 8 * times; i++) wide |= ((byte >> (i / times)) & 1) << i;
  return wide;
}
TABLE Table<u16, 256> DOUBLED([](u32 byte) { return stretch(byte, 2); });
TABLE Table<u32, 256> QUADRUPLED([](u32 byte) { return stretch(byte, 4); });

// What the low three bits of NUSIZ say. Bit i of `copies`: a copy starts 16 * i pixels from the position.
INLINE u32 copies(u32 nusiz) { return u8(0x0115011107050301ull >> 8 * (nusiz & 7)); }
INLINE u32 player_width(u32 nusiz) { return u8(0x2008100808080808ull >> 8 * (nusiz & 7)); }

// Bring 0 to 319 onto the line.
INLINE u32 wrap(u32 x) { return lesser(x, x - WIDTH); }

struct ObjectsState {
  u8 reg[REGISTERS];  // As last written.
  u8 position[5];
  u8 old_graphics[2], old_ball;  // The copies that vertical delay shows.
  u8 hidden[2];                  // The player's first copy does not show on this line.
  u8 reflected;                  // The playfield's reflect bit, as adopted.
  u8 star;
};

// Masks are rebuilt only when somebody looks. Beside its mask, each object has a cover: one bit for each cell of
// four pixels that it might touch. Covers ignore a player's graphics, so they rarely change.
struct Objects : ObjectsState {
  u32 present;                   // Bit per object: it has a pixel to show.
  u32 stale_masks, stale_covers;  // Bit per object.
  u32 mask[OBJECTS][WORDS];
  u64 cover[OBJECTS];

  INLINE void refresh() {
    for (u8& x : position) x %= WIDTH;
    present = 0, stale_masks = stale_covers = 63;
    for (u64& each : cover) each = 0;
    update_player(0), update_player(1), update_missile(0), update_missile(1), update_ball(), update_playfield();
  }

  // After a change in what an object shows.
  INLINE void update_player(u32 i) { set_present(P0 + i, graphics(i)); }
  INLINE void update_missile(u32 i) { set_present(M0 + i, reg[ENAM0 + i] & ~reg[RESMP0 + i] & 2); }
  INLINE void update_ball() { set_present(BL, (reg[VDELBL] & 1 ? old_ball : reg[ENABL]) & 2); }
  INLINE void update_playfield() { set_present(PF, (reg[PF0] & 0xF0) | reg[PF1] | reg[PF2]), stale_covers |= 1 << PF; }

  // After a change in an object's place or size.
  INLINE void moved(u32 objects) { stale_masks |= objects, stale_covers |= objects; }

  // The cells in which two objects might meet.
  INLINE u64 contested_cells() {
    if (const u32 stale = stale_covers & present) {
      if (stale & 1 << P0) cover[P0] = player_cover(0);
      if (stale & 1 << P1) cover[P1] = player_cover(1);
      if (stale & 1 << M0) cover[M0] = cells(position[M0], 8, copies(reg[NUSIZ0]));
      if (stale & 1 << M1) cover[M1] = cells(position[M1], 8, copies(reg[NUSIZ1]));
      if (stale & 1 << BL) cover[BL] = cells(position[BL], ball_width(), 1);
      if (stale & 1 << PF) cover[PF] = playfield_cells();
      stale_covers ^= stale;
    }
    u64 shown[OBJECTS];
    for (u32 i = 0; i < OBJECTS; i++) shown[i] = cover[i] & -u64((present >> i) & 1);
    return shared_bits(shown);
  }

  INLINE void build_masks() {
    const u32 stale = stale_masks;
    if (!stale) return;
    if (stale & 1 << P0) build_player(0);
    if (stale & 1 << P1) build_player(1);
    if (stale & 1 << M0) build_missile(0);
    if (stale & 1 << M1) build_missile(1);
    if (stale & 1 << BL) stamp(BL, (1u << ball_width()) - 1, position[BL], 1);
    if (stale & 1 << PF) {
      const u64 bits = playfield_cells();
      for (u32 w = 0; w < WORDS; w++) mask[PF][w] = QUADRUPLED.at[u8(bits >> 8 * w)];
    }
    stale_masks = 0;
  }

 private:
  INLINE void set_present(u32 object, bool shows) {
    present = (present & ~(1 << object)) | u32(shows) << object;
    stale_masks |= 1 << object;
  }

  INLINE u32 graphics(u32 i) const { return reg[VDELP0 + i] & 1 ? old_graphics[i] : reg[GRP0 + i]; }
  INLINE u32 ball_width() const { return 1 << ((reg[CTRLPF] >> 4) & 3); }

  INLINE u64 playfield_cells() const {
    const u64 left = reg[PF0] >> 4 | reverse_byte(reg[PF1]) << 4 | reg[PF2] << 12;
    const u64 mirrored = reverse_byte(reg[PF2]) | reg[PF1] << 8 | (reverse_byte(reg[PF0]) & 15) << 16;
    return left | (reflected ? mirrored : left) << 20;
  }

  // The cells under each copy of `width` pixels at `x`.
  static INLINE u64 cells(u32 x, u32 width, u32 copy_bits) {
    const u64 one = (2u << (((x & 3) + width - 1) >> 2)) - 1;
    const u64 all = one * QUADRUPLED.at[copy_bits] / 15;
    return (all << (x >> 2) | all >> (40 - (x >> 2))) & 0xFFFFFFFFFFull;
  }

  // Double and quadruple players start one pixel late.
  INLINE u32 player_start(u32 i) const { return wrap(position[i] + (player_width(reg[NUSIZ0 + i]) > 8)); }
  INLINE u64 player_cover(u32 i) const {
    return cells(player_start(i), player_width(reg[NUSIZ0 + i]), copies(reg[NUSIZ0 + i]));
  }

  INLINE void build_player(u32 i) {
    const u32 byte = reg[REFP0 + i] & 8 ? graphics(i) : reverse_byte(graphics(i));
    const u32 width = player_width(reg[NUSIZ0 + i]);
    const u32 shape = width == 8 ? byte : width == 16 ? DOUBLED.at[byte] : QUADRUPLED.at[byte];
    stamp(P0 + i, shape, player_start(i), copies(reg[NUSIZ0 + i]) & ~u32(hidden[i] != 0));
  }

  INLINE void build_missile(u32 i) {
    const u32 effect = i == 0 ? star : u8(STAR_PLAIN);
    const u32 width = 1 << (((reg[NUSIZ0 + i] >> 4) & 3) | (effect == STAR_WIDE));
    stamp(M0 + i, effect == STAR_DARK ? 0 : (1u << width) - 1, position[M0 + i], copies(reg[NUSIZ0 + i]));
  }

  // Set an object's mask to copies of `shape`, the first at `x`.
  INLINE void stamp(u32 object, u32 shape, u32 x, u32 copy_bits) {
    u32* words = mask[object];
    for (u32 w = 0; w < WORDS; w++) words[w] = 0;
    if (!((present >> object) & 1)) return;
    for (; copy_bits; copy_bits >>= 1, x = wrap(x + 16)) {
      if (!(copy_bits & 1)) continue;
      const u64 shifted = u64(shape) << (x & 31);
      const u32 w = x >> 5;
      words[w] |= u32(shifted);
      words[w == WORDS - 1 ? 0 : w + 1] |= u32(shifted >> 32);
    }
  }
};
