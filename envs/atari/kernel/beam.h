// The TIA's beam: it paints the screen and detects collisions, for the pixels between two changes of state.
//
// Time is in colour clocks since line 0 of the frame. A line has 228, of which the last 160 are pixels.
#pragma once
#include "brush.h"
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
  u32 horizon;  // The clock that accesses have asked to be drawn. Drawing waits until some state changes.
  u32 stop;     // The end of the window.
  u8* screen;   // Null when nobody will see this frame, which then needs only its collisions.

  INLINE void open_window(u32 height) {
    stop = (top + height) * LINE_CLOCKS;
    // `drawn` counts as part of the line that it ends, so the first line's is at least 1.
    horizon = drawn = lesser(greater(drawn, top * LINE_CLOCKS + 1), stop);
  }

  INLINE void reach(u32 clock) { horizon = greater(horizon, clock); }

  // Draw up to the horizon.
  INLINE void catch_up() {
    const u32 to = lesser(horizon, stop);
    if (to == drawn) return;
    if (screen || open_latches() || line_change_matters()) draw(to);
    drawn = to;
  }

  // Blank pixels 0 to 7 of the first line on which pixel 7 is still to be drawn.
  INLINE void start_hmove_blank() {
    constexpr u32 END = HBLANK_CLOCKS + 8;
    blank_end = (drawn + LINE_CLOCKS - END) / LINE_CLOCKS * LINE_CLOCKS + END;
  }

 private:
  INLINE u32 open_latches() const { return reg[VBLANK] & 2 ? 0 : POSSIBLE_LATCHES.at[present] & ~collisions; }
  INLINE bool line_change_matters() const { return hidden[0] | hidden[1] | star_phase | star | (reflected ^ (reg[CTRLPF] & 1)); }

  OUTLINE void draw(u32 to) {
    u64 contested = open_latches() ? contested_cells() : 0;
    if (!screen && !contested && !line_change_matters()) return;
    u32 line = (drawn - 1) / LINE_CLOCKS;
    for (u32 from = drawn, start = line * LINE_CLOCKS;; line++, from = start += LINE_CLOCKS) {
      const u32 left = greater(from - start, HBLANK_CLOCKS), right = lesser(to - start, LINE_CLOCKS);
      if (left < right) {
        const u32 first = left - HBLANK_CLOCKS, last = right - HBLANK_CLOCKS - 1;
        const bool may_collide = (contested >> (first >> 2)) << (63 - (last >> 2) + (first >> 2));
        if (may_collide || screen) build_masks();
        if (may_collide) collide(first, last);
        if (screen) paint(screen + (line - top) * WIDTH, first, last, blank_end == start + HBLANK_CLOCKS + 8);
      }
      if (to - start <= LINE_CLOCKS) return;
      if (UNLIKELY(line_change_matters())) {
        change_line();
        contested = open_latches() ? contested_cells() : 0;
      }
    }
  }

  INLINE void change_line() {
    if (hidden[0]) hidden[0] = 0, stale_masks |= 1 << P0;
    if (hidden[1]) hidden[1] = 0, stale_masks |= 1 << P1;
    if (reflected != (reg[CTRLPF] & 1)) reflected = reg[CTRLPF] & 1, moved(1 << PF);
    if (star_phase | star) {
      const u32 leftwards = star_phase == 1 ? 33 : star_phase == 3 ? 17 : star_phase == 4 ? 18 : 0;
      position[M0] = u8(wrap(position[M0] + WIDTH - leftwards));
      star = star_phase == 1 ? STAR_WIDE : star_phase == 2 ? STAR_DARK : STAR_PLAIN;
      if (star_phase) star_phase = star_phase % 4 + 1;
      moved(1 << M0);
    }
  }

  // The bits of word `w` that lie from pixel `first` to pixel `last`.
  static INLINE u32 span(u32 w, u32 first, u32 last) {
    return (w == first >> 5 ? ~0u << (first & 31) : ~0u) & (w == last >> 5 ? ~0u >> (~last & 31) : ~0u);
  }

  INLINE void collide(u32 first, u32 last) {
    for (u32 w = first >> 5; w <= last >> 5; w++) {
      u32 shown[OBJECTS];
      for (u32 i = 0; i < OBJECTS; i++) shown[i] = mask[i][w] & span(w, first, last);
      if (shared_bits(shown)) collisions |= u16(latches(shown));
    }
  }

  INLINE u32 colour(u32 r) const { return reg[VBLANK] & 2 ? 0 : (reg[r] & 0xFE) | (colour_loss & 1); }

  INLINE void paint(u8* row, u32 first, u32 last, bool hmove_blank) const {
    Brush brush;
    brush.dip(0, colour(COLUBK)), brush.dip(1, colour(COLUPF)), brush.dip(2, colour(COLUP1)), brush.dip(3, colour(COLUP0));
    // In score mode the playfield joins player 0 on the left half and player 1 on the right. With the priority bit
    // set too, ALE does that only while the playfield is the only object.
    const bool in_front = (reg[CTRLPF] & 4) && (present & ~(1 << PF));
    const bool score = (reg[CTRLPF] & 2) && !in_front;
    for (u32 w = first >> 5; w <= last >> 5; w++) {
      const u32 left_half = w < 2 ? ~0u : w == 2 ? 0xFFFF : 0, scored = score ? mask[PF][w] : 0;
      const u32 field = mask[BL][w] | mask[PF][w], uncovered = in_front ? ~field : ~0u;
      const u32 layers[LAYERS] = {field, (mask[P1][w] | mask[M1][w] | (scored & ~left_half)) & uncovered,
                                  (mask[P0][w] | mask[M0][w] | (scored & left_half)) & uncovered};
      brush.paint(row + 32 * w, span(w, first, last), layers);
    }
    if (hmove_blank) {
      for (u32 x = first; x <= lesser(last, 7u); x++) row[x] = 0;
    }
  }
};
