// The beam of a console that has a warp to itself. One lane runs the 6507, and only notes each span as it ends. The
// others wait in `serve`, and collide and paint a batch of spans at once: when the list is full, when the program reads
// a collision, and when the frame ends.
#pragma once
#include "beam.h"

constexpr u32 PAINTERS = 31;

// The pixels of some clocks, which may lie on several lines.
struct Stretch {
  u32 from, to;

  INLINE u32 first_line() const { return line_of(from); }
  INLINE u32 lines() const { return line_of(to + WIDTH - 1) - first_line(); }
  INLINE u32 first_on(u32 line) const { return u32(greater(i32(from - line * LINE_CLOCKS - HBLANK_CLOCKS), 0)); }
  INLINE u32 end_on(u32 line) const { return lesser(to - line * LINE_CLOCKS - HBLANK_CLOCKS, WIDTH); }

  // The pixels that it has on any of its lines, of which there must be one.
  INLINE Mask pixels() const {
    const u32 count = lines();
    const Mask left = Mask::from(count > 2 ? 0 : first_on(first_line()));
    const Mask right = ~Mask::from(end_on(first_line() + count - 1));
    return count == 1 ? left & right : left | right;
  }
};

struct alignas(16) Beam : Window<Span> {
  INLINE void catch_up() {
    if (horizon <= idle_until) return;
    if (UNLIKELY(line_change_matters())) return note_line_by_line(*this);
    note_to_horizon();
  }

  // The painters work the masks out for themselves.
  INLINE void update_each(u32) {}
  INLINE u32 switched_on(u32 objects) const { return objects; }
  INLINE void update_all() { noted = collided = 0; }

  INLINE u32 latched(u32 bits) {
    catch_up();
    if (~collisions & bits && collided < noted) settle(COLLIDE);
    return collisions & bits;
  }

  INLINE void clear_latches() {
    collisions = 0;
    collided = noted = screen ? noted : 0;
  }

  INLINE u32 close_window() {
    catch_up();
    if (noted) settle_all();
    return stop_beam([this](u32 line, u32 x) { paint_overshoot(line, x); });
  }

  // The painters stay here until the lane that plays calls `dismiss`.
  INLINE void serve(u32 painter) {
    while (__syncwarp(), order != LEAVE) {
      share_of_batch(painter);
      __syncwarp();
    }
  }

  INLINE void dismiss() {
    order = LEAVE;
    __syncwarp();
  }

 private:
  enum Order : u32 { COLLIDE, PAINT, LEAVE };
  static constexpr u32 CAPACITY = 2 * PAINTERS, CHUNKS = sizeof(Span) / sizeof(Chunk);
  static_assert(sizeof(Span) % sizeof(Chunk) == 0);

  u32 noted;     // The spans in the list. They follow each other without a gap.
  u32 collided;  // So many of them have no collisions left to give.
  Order order;
  u32 new_latches;
  alignas(16) Span spans[CAPACITY];

  INLINE void note() {
    const Chunk* from = reinterpret_cast<const Chunk*>(static_cast<Span*>(this));
    const u32 count = noted + 1;
    Chunk* to = reinterpret_cast<Chunk*>(spans + noted);
    UNROLL
    for (u32 i = 0; i < CHUNKS; i++) to[i] = from[i];
    if (UNLIKELY((noted = count) == CAPACITY)) settle_all();
  }

  INLINE void note_to_horizon() {
    const u32 to = lesser(horizon, stop);
    note();
    rest_at(to, line_of(to - 1) * LINE_CLOCKS);
  }

  static OUTLINE void note_line_by_line(Handle<Beam> beam) { (*beam).note_each_line(); }

  INLINE void note_each_line() {
    const u32 to = horizon;
    for (u32 end = ((drawn - 1) / LINE_CLOCKS + 1) * LINE_CLOCKS; end < lesser(to, stop); end += LINE_CLOCKS) {
      horizon = end;
      if (drawn < end) note();
      drawn = end;
      change_line();
      if (!line_change_matters()) break;
    }
    horizon = to;
    note_to_horizon();
  }

  INLINE void settle_all() { settle(screen ? PAINT : COLLIDE); }

  INLINE void settle(Order wanted) { settle(*this, wanted); }
  static OUTLINE void settle(Handle<Beam> beam, Order wanted) { (*beam).run_batch(wanted); }

  INLINE void run_batch(Order wanted) {
    order = wanted;
    new_latches = 0;
    __syncwarp();  // The painters set to work,
    __syncwarp();  // and have finished.
    collisions |= u16(new_latches);
    collided = noted = screen && wanted == COLLIDE ? noted : 0;
  }

  static INLINE Objects objects_of(const Span& span) {
    Objects objects;
    static_cast<Span&>(objects) = span;
    objects.update_all();
    return objects;
  }

  RARE void paint_overshoot(u32 line, u32 x) { objects_of(*this).overshoot(screen, line, x); }

  // The last span that begins at `clock` or before.
  INLINE u32 span_at(u32 clock) const {
    u32 found = 0;
    UNROLL
    for (u32 step = 32; step; step /= 2) {
      if (spans[lesser(found + step, noted - 1)].drawn <= clock) found += step;
    }
    return lesser(found, noted - 1);
  }

  // There is a job for each span: its collisions, and its pixels on its first line. For each later line there is
  // another, for the span that runs into it. No two jobs share a byte of the screen.
  INLINE void share_of_batch(u32 painter) {
    const bool paints = order == PAINT;
    const Stretch all = {spans[0].drawn, lesser(spans[noted - 1].horizon, stop)};
    const u32 jobs = noted + (paints ? greater(all.lines(), 1u) - 1 : 0);
    u32 met = 0;
    for (u32 job = (paints ? 0 : collided) + painter; job < jobs; job += PAINTERS) {
      const bool runs_on = job >= noted;
      const u32 later_line = all.first_line() + 1 + job - noted;
      const Span span = spans[runs_on ? span_at(later_line * LINE_CLOCKS - 1) : job];
      const Stretch stretch = {span.drawn, lesser(span.horizon, stop)};
      const u32 line = runs_on ? later_line : stretch.first_line();
      const bool collides = !runs_on && job >= collided && may_collide(span, span.find_present());
      if (line - stretch.first_line() >= stretch.lines() || !(paints || collides)) continue;
      const Objects objects = objects_of(span);
      if (collides) met |= objects.collide(stretch.pixels());
      if (paints) objects.paint_line(screen, line, stretch.first_on(line), stretch.end_on(line));
    }
    if (met) atomicOr(&new_latches, met);
  }
};
