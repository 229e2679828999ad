// The TIA's beam: it paints the screen and detects collisions, for the pixels between two changes of state.
//
// Time is in colour clocks since line 0 of the frame. A line has 228, of which the last 160 are pixels.
#pragma once
#include "objects.h"

constexpr u32 LINE_CYCLES = 76, LINE_CLOCKS = 228, HBLANK_CLOCKS = 68;

struct BeamState {
  u32 drawn;      // Pixels before this clock are final.
  u32 blank_end;  // The clock of pixel 8 on the line that has the HMOVE blank.
  u16 collisions;
  u16 top;         // The frame's first drawn line.
  u8 star_phase;   // 0 when there is no starfield, else 1 to 4.
  u8 colour_loss;  // 1 on a PAL frame that follows one with an odd number of lines.
  u8 spare[2];
};

struct Beam : BeamState, Objects {
  u32 horizon;     // The clock that accesses have asked to be drawn. Drawing waits until some state changes.
  u32 stop;        // The end of the window.
  u32 idle_until;  // From `drawn` up to this clock, there is neither a pixel nor a change of line.
  u8* screen;      // Null when nobody will see this frame, which then needs only its collisions.

  INLINE void open_window(u32 height) {
    stop = (top + height) * LINE_CLOCKS;
    // `drawn` counts as part of the line that it ends, so the first line's is at least 1.
    idle_until = horizon = drawn = lesser(greater(drawn, top * LINE_CLOCKS + 1), stop);
  }

  INLINE void reach(u32 clock) { horizon = greater(horizon, clock); }

  // Draw up to the horizon.
  INLINE void catch_up() {
    const u32 from = drawn, to = drawn = lesser(horizon, stop);
    if (to <= idle_until) return;
    if (screen || UNLIKELY(line_change_matters())) draw(from, to);
    else if (may_collide() && overlaps().any()) draw(from, to);
  }

  // Blank pixels 0 to 7 of the first line on which pixel 7 is still to be drawn.
  INLINE void start_hmove_blank() {
    constexpr u32 END = HBLANK_CLOCKS + 8;
    blank_end = (drawn + LINE_CLOCKS - END) / LINE_CLOCKS * LINE_CLOCKS + END;
  }

  // When a frame stops in mid-line, ALE may paint on to the next multiple of four pixels. It does so for certain sets
  // of objects, if none but the playfield could reach into those four. Returns the clock that it may reach.
  INLINE u32 overshoot() {
    const u32 line = drawn / LINE_CLOCKS, x = drawn - line * LINE_CLOCKS - HBLANK_CLOCKS;
    if (x >= WIDTH || x % 4 == 0) return drawn;
    if (screen && !(reg[VBLANK] & 2) && overshoots()) {
      const Mask group = Mask::from(x & ~3u) & ~Mask::from((x | 3) + 1);
      const Mask sprites = player_extent(0) | player_extent(1) | mask[M0] | mask[M1] | mask[BL];
      const bool hmove_blank = blank_end == line * LINE_CLOCKS + HBLANK_CLOCKS + 8;
      if (!(sprites & group).any()) paint_span(screen + (line - top) * WIDTH, x, (x | 3) + 1, hmove_blank);
    }
    return drawn + 4 - x % 4;
  }

 private:
  INLINE bool overshoots() const {
    const auto are = [&](u32 a, u32 b) { return present == (1u << a | 1u << b); };
    if (present && !(present & (present - 1))) return true;
    if (are(P0, P1) || are(M0, M1) || are(BL, P1) || are(BL, M0) || are(BL, M1)) return true;
    return !(reg[CTRLPF] & 2) && (are(PF, P0) || are(PF, P1) || are(PF, BL));
  }

  INLINE bool may_collide() const { return !(reg[VBLANK] & 2) && (POSSIBLE_LATCHES.at[present] & ~collisions); }
  INLINE bool line_change_matters() const {
    return hidden[0] | hidden[1] | star_phase | star | (reflected ^ (reg[CTRLPF] & 1));
  }

  // The pixels that two or more objects cover.
  INLINE Mask overlaps() const {
    Mask once = mask[0], twice{};
    UNROLL
    for (u32 i = 1; i < OBJECTS; i++) twice = twice | (once & mask[i]), once = once | mask[i];
    return twice;
  }

  OUTLINE void draw(u32 from, u32 to) {
    u32 line = (from - 1) / LINE_CLOCKS, start = line * LINE_CLOCKS;
    for (;; line++, from = start += LINE_CLOCKS) {
      const u32 left = greater(from - start, HBLANK_CLOCKS), right = lesser(to - start, LINE_CLOCKS);
      if (left < right) {
        const u32 first = left - HBLANK_CLOCKS, end = right - HBLANK_CLOCKS;
        if (may_collide()) collide(first, end);
        if (screen) paint_span(screen + (line - top) * WIDTH, first, end, blank_end == start + HBLANK_CLOCKS + 8);
      }
      if (to - start <= LINE_CLOCKS) break;
      if (UNLIKELY(line_change_matters())) change_line();
    }
    idle_until = greater(to, start + HBLANK_CLOCKS);
  }

  INLINE void change_line() {
    u32 changed = hidden[0] << P0 | hidden[1] << P1 | (reflected != (reg[CTRLPF] & 1)) << PF;
    hidden[0] = hidden[1] = 0, reflected = reg[CTRLPF] & 1;
    if (star_phase | star) {
      const u32 leftwards = star_phase == 1 ? 33 : star_phase == 3 ? 17 : star_phase == 4 ? 18 : 0;
      position[M0] = u8(wrap(position[M0] + WIDTH - leftwards));
      star = star_phase == 1 ? STAR_WIDE : star_phase == 2 ? STAR_DARK : STAR_PLAIN;
      if (star_phase) star_phase = star_phase % 4 + 1;
      changed |= 1 << M0;
    }
    update_each(changed);
  }

  INLINE void collide(u32 first, u32 end) {
    const Mask shared = overlaps() & Mask::from(first) & ~Mask::from(end);
    if (shared.any()) collisions |= u16(latches([&](u32 a, u32 b) { return u32((mask[a] & shared & mask[b]).any()); }));
  }

  INLINE void paint_span(u8* row, u32 first, u32 end, bool hmove_blank) const {
    const u32 keep = reg[VBLANK] & 2 ? 0 : 0xFF;
    const auto colour = [&](u32 r) { return ((reg[r] & 0xFE) | colour_loss) & keep; };
    const u32 colours[1 + LAYERS] = {colour(COLUBK), colour(COLUPF), colour(COLUP1), colour(COLUP0)};
    Mask layers[LAYERS] = {mask[BL] | mask[PF], mask[P1] | mask[M1], mask[P0] | mask[M0]};
    // In score mode the playfield joins player 0 on the left half and player 1 on the right. With the priority bit
    // set too, ALE does that only while the playfield is the only object.
    if ((reg[CTRLPF] & 4) && (present & ~(1 << PF))) {
      layers[1] = layers[1] & ~layers[0], layers[2] = layers[2] & ~layers[0];
    } else if (reg[CTRLPF] & 2) {
      layers[1] = layers[1] | mask[PF], layers[2] = layers[2] | (mask[PF] & ~Mask::from(WIDTH / 2));
    }
    paint(row, first, end, colours, layers);
    if (hmove_blank && first == 0 && end >= 8) {
      reinterpret_cast<u32*>(row)[0] = reinterpret_cast<u32*>(row)[1] = 0;
    } else if (hmove_blank) {
      for (u32 x = first; x < lesser(end, 8u); x++) row[x] = 0;
    }
  }
};
