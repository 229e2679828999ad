// The beam of one thread: it keeps the objects' masks up to date, and collides and paints each span as it ends.
#pragma once
#include "beam.h"

struct Beam : Window<Objects> {
  INLINE void catch_up() {
    if (horizon <= idle_until) return;
    if (screen || UNLIKELY(line_change_matters()) || (may_collide(*this, present) && overlaps().any())) return draw();
    idle_until = horizon;
    drawn = lesser(horizon, stop);
  }

  // An object that is switched off has an empty mask, wherever it is.
  INLINE u32 switched_on(u32 objects) const { return objects & present; }

  INLINE u32 latched(u32 bits) {
    catch_up();
    return collisions & bits;
  }

  INLINE void clear_latches() { collisions = 0; }

  INLINE u32 close_window() {
    catch_up();
    return stop_beam([this](u32 line, u32 x) { overshoot(screen, line, x); });
  }

 private:
  OUTLINE void draw() {
    const u32 to = lesser(horizon, stop);
    u32 from = drawn, line = (from - 1) / LINE_CLOCKS, start = line * LINE_CLOCKS;
    for (;; line++, from = start += LINE_CLOCKS) {
      const u32 left = greater(from - start, HBLANK_CLOCKS), right = lesser(to - start, LINE_CLOCKS);
      if (left < right) {
        const u32 first = left - HBLANK_CLOCKS, end = right - HBLANK_CLOCKS;
        if (may_collide(*this, present)) collisions |= u16(collide(Mask::from(first) & ~Mask::from(end)));
        if (screen) paint_line(screen, line, first, end);
      }
      if (to - start <= LINE_CLOCKS) break;
      if (UNLIKELY(line_change_matters())) update_each(change_line());
    }
    rest_at(to, start);
  }
};
