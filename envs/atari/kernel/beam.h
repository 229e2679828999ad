// The TIA's beam: how far it has come through the window that ALE keeps of a frame.
//
// `beam_direct.h` and `beam_batched.h` each build a `Beam` on this, and both give the same bytes. A `Beam` offers:
//   catch_up()                        Called before a change: deal with the span that it ends.
//   update_each(), update_all()       Called after one.
//   latched(bits), clear_latches()    The collisions.
//   close_window()                    End the frame. Returns the clock from which the screen was left alone.
#pragma once
#include "objects.h"

template <class Present> struct Window : Present {
  using Present::blank_end, Present::drawn, Present::horizon, Present::top;

  u32 idle_until;  // From `drawn` up to this clock, there is neither a pixel nor a change of line.
  u32 stop;        // The end of the window.
  u8* screen;      // Null when nobody will see this frame, which then needs only its collisions.

  INLINE void open_window(u32 height, u8* pixels) {
    screen = pixels;
    stop = (top + height) * LINE_CLOCKS;
    // `drawn` counts as part of the line that it ends, so the first line's is at least 1.
    idle_until = horizon = drawn = lesser(greater(drawn, top * LINE_CLOCKS + 1), stop);
  }

  INLINE void reach(u32 clock) { horizon = greater(horizon, clock); }

  INLINE u32 beam_clock() const { return lesser(greater(horizon, drawn), stop); }

  // Blank pixels 0 to 7 of the first line on which pixel 7 is still to be drawn.
  INLINE void start_hmove_blank(u32 clock) {
    constexpr u32 END = HBLANK_CLOCKS + 8;
    blank_end = line_of(clock + LINE_CLOCKS - END) * LINE_CLOCKS + END;
  }

 protected:
  // The beam has drawn up to `clock`, on the line that starts at `line_start`.
  INLINE void rest_at(u32 clock, u32 line_start) {
    drawn = clock;
    idle_until = clock == stop ? ~0u : greater(clock, line_start + HBLANK_CLOCKS);
  }

  // `overshoot(line, x)` is called if the frame is painted, and stops within a group of four pixels.
  template <class Overshoot> INLINE u32 stop_beam(Overshoot overshoot) {
    drawn = beam_clock();
    const u32 line = drawn / LINE_CLOCKS, x = drawn - line * LINE_CLOCKS - HBLANK_CLOCKS;
    if (x >= WIDTH || x % 4 == 0) return drawn;
    if (screen) overshoot(line, x);
    return drawn + 4 - x % 4;
  }
};
