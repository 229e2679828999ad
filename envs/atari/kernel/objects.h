// The shapes of the TIA's six objects, as bit masks over a line, and the collisions and pixels that they make.
#pragma once
#include "span.h"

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

// Whether those objects could set a latch that is not yet set.
INLINE bool may_collide(const Span& span, u32 present) {
  return !span.is_blanked() && (POSSIBLE_LATCHES.at[present] & ~span.collisions);
}

// Whatever changes an object's look, place or size must update it.
struct Objects : Span {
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

  INLINE void update_all() {
    present = 0;
    update_each((1 << OBJECTS) - 1);
  }

  // The pixels that two or more objects cover.
  INLINE Mask overlaps() const {
    Mask once = mask[0], twice{};
    UNROLL
    for (u32 i = 1; i < OBJECTS; i++) twice = twice | (once & mask[i]), once = once | mask[i];
    return twice;
  }

  // The latches that the objects set within `pixels`.
  INLINE u32 collide(const Mask& pixels) const {
    const Mask shared = overlaps() & pixels;
    return shared.any() ? latches([&](u32 a, u32 b) { return u32((mask[a] & shared & mask[b]).any()); }) : 0;
  }

  // Paint a line's pixels from `first` up to `end`.
  INLINE void paint_line(u8* screen, u32 line, u32 first, u32 end) const {
    const u32 colours = reg[COLUBK] | reg[COLUPF] << 8 | reg[COLUP1] << 16 | u32(reg[COLUP0]) << 24;
    const Brush brush = {is_blanked() ? 0 : (colours & 0xFEFEFEFE) | colour_loss * 0x01010101, has_hmove_blank(line)};
    const Mask field = mask[BL] | mask[PF];
    Mask first_player = mask[P0] | mask[M0], second_player = mask[P1] | mask[M1];
    // In score mode the playfield joins player 0 on the left half and player 1 on the right. With the priority bit
    // set too, ALE does that only while the playfield is the only object.
    if ((reg[CTRLPF] & FIELD_IN_FRONT) && (present & ~(1 << PF))) {
      first_player = first_player & ~field;
      second_player = second_player & ~field;
    } else if (reg[CTRLPF] & SCORE_MODE) {
      first_player = first_player | (mask[PF] & ~Mask::from(WIDTH / 2));
      second_player = second_player | mask[PF];
    }
    const Mask low = first_player | (field & ~second_player), high = first_player | second_player;
    paint(screen + (line - top) * WIDTH, first, end, brush, low, high);
  }

  // When a frame stops at pixel `x` of a line, ALE may paint on to the next multiple of four. It does so for certain
  // sets of objects, if none but the playfield could reach into those four.
  INLINE void overshoot(u8* screen, u32 line, u32 x) const {
    if (is_blanked() || !may_overshoot()) return;
    const Mask group = Mask::from(x & ~3u) & ~Mask::from((x | 3) + 1);
    const Mask sprites = player_extent(0) | player_extent(1) | mask[M0] | mask[M1] | mask[BL];
    if (!(sprites & group).any()) paint_line(screen, line, x, (x | 3) + 1);
  }

 private:
  INLINE bool may_overshoot() const {
    const auto are = [&](u32 a, u32 b) { return present == (1u << a | 1u << b); };
    if (present && !(present & (present - 1))) return true;
    if (are(P0, P1) || are(M0, M1) || are(BL, P1) || are(BL, M0) || are(BL, M1)) return true;
    return !(reg[CTRLPF] & SCORE_MODE) && (are(PF, P0) || are(PF, P1) || are(PF, BL));
  }

  // Where a player that is switched on would show with all its bits set.
  INLINE Mask player_extent(u32 i) const { return player_mask(i, (present >> (P0 + i)) & 1 ? 0xFF : 0); }

  INLINE void set(u32 object, bool on, const Mask& shown) {
    present = (present & ~(1 << object)) | u32(on) << object;
    mask[object] = shown;
  }

  INLINE Mask player_mask(u32 i, u32 shape) const {
    const u32 size = reg[NUSIZ0 + i] & COPIES_AND_SIZE;
    u32 x = position[i];
    // Double and quadruple players start one pixel late.
    if (size == 5 || size == 7) shape = size == 5 ? DOUBLED.at[shape] : QUADRUPLED.at[shape], x = wrap(x + 1);
    return Mask::stamp(shape, x, size + hidden[i] * NO_FIRST_COPY);
  }

  INLINE void update_player(u32 i) {
    const u32 graphics = player_graphics(i);
    set(P0 + i, graphics, player_mask(i, reg[REFP0 + i] & REFLECTS_PLAYER ? graphics : reverse_byte(graphics)));
  }

  INLINE void update_missile(u32 i) {
    const bool on = missile_is_on(i);
    const u32 effect = i == 0 ? star : u8(STAR_PLAIN);
    const u32 width = 1 << (((reg[NUSIZ0 + i] >> 4) & 3) | (effect == STAR_WIDE));
    const u32 lit = on & (effect != STAR_DARK);
    set(M0 + i, on, Mask::stamp((lit << width) - lit, position[M0 + i], reg[NUSIZ0 + i] & COPIES_AND_SIZE));
  }

  INLINE void update_ball() {
    const u32 on = ball_is_on(), width = 1 << ((reg[CTRLPF] >> 4) & 3);
    set(BL, on, Mask::stamp((on << width) - on, position[BL], 0));
  }

  INLINE void update_playfield() {
    const u64 left = reg[PF0] >> 4 | reverse_byte(reg[PF1]) << 4 | reg[PF2] << 12;
    const u64 right = reflected ? reverse_byte(reg[PF2]) | reg[PF1] << 8 | (reverse_byte(reg[PF0]) & 15) << 16 : left;
    set(PF, left, Mask::cells(left | right << 20));
  }
};
