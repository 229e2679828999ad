// One agent step of one env: sticky actions, frame skip, rewards, lives and the end of the episode.
#pragma once
#include "batch.h"

INLINE u32 input_for(const Batch& batch, const i64* actions, u32 env) {
  if (!actions) return 0;
  if (u64(actions[env]) < batch.game->action_count) return batch.game->inputs[actions[env]];
  batch.faults[BAD_ACTION] = 1;
  return 0;
}

// Play a step from the env's saved state, if `wanted`, and return whether it must be played again with `paint_all`.
//
// A pixel that a frame does not reach keeps its value from two frames earlier. So painting only the frames that are
// observed is exact unless one of them stops short of an unpainted one, or a frame is unfinished. That is rare, and
// then nothing is saved.
template <class Processor>
INLINE bool try_step(const Batch& batch, u32 env, Console& console, Processor processor, bool wanted, bool paint_all) {
  const Game& game = *batch.game;
  Rng rng{};
  Episode episode{};
  u32 first = 0, second = 0;
  if (wanted) {
    const EnvState& saved = batch.states[env];
    console.load(saved.console, game.hardware, batch.screens_of(env));
    rng = saved.rng, episode = saved.episode, episode.partner = ALONE;
    first = input_for(batch, batch.actions, env), second = input_for(batch, batch.second_actions, env);
    paint_all = game.painted_frames && (paint_all || console.unfinished || game.painted_frames >= game.frameskip);
  }
  const bool sparing = game.painted_frames && !paint_all;
  const i32* rules = episode.rules.at;
  u32 reward = 0, unpainted_reach[2] = {0, 0};
  bool life_lost = false, again = false;

  for (u32 frame = 0; frame < game.frameskip; frame++) {
    const bool runs = wanted && !again && !rules[TERMINAL];
    const bool painted = paint_all || frame + game.painted_frames >= game.frameskip;
    if (runs) {
      const u64 draw = rng.draw();
      if (u32(draw) >= game.repeat_below) episode.held[0] = u8(first);
      if (draw >> 32 >= game.repeat_below) episode.held[1] = u8(second);
      console.controls.apply(game.hardware.wiring, episode.held[0] & 31, episode.held[1] & 31);
      if (frame > 0 && frame + 1 == game.frameskip && painted) {
        // A frame that continues an unfinished one draws over the image that it is to be pooled with.
        episode.partner = console.unfinished ? SPARE_SCREEN : OTHER_SCREEN;
        if (console.unfinished)
          copy_words(batch.spare_screen_of(env), console.screen(console.buffer), console.screen_size());
      }
    }
    console.run_frame(processor, runs, painted);
    if (!runs) continue;

    if (sparing) {
      u32& reach = unpainted_reach[frame & 1];
      if (!painted) reach = greater(reach, console.reached);
      again = console.unfinished || (painted && console.tia.drawn < reach);
      if (again) continue;
    }
    console.dim_unfinished_frame();
    const i32 lives = rules[LIVES];
    evaluate(game.terms, console, episode.rules);
    reward += u32(rules[REWARD]), life_lost |= rules[LIVES] < lives, episode.frames++;
  }
  if (!wanted || again) return again;

  EnvState& saved = batch.states[env];
  console.store(saved.console), saved.rng = rng, saved.episode = episode;
  const bool terminated = rules[TERMINAL], truncated = game.max_frames && episode.frames >= game.max_frames;
  batch.reward[env] = float(i32(reward)), batch.lives[env] = rules[LIVES], batch.life_lost[env] = life_lost;
  batch.terminated[env] = terminated, batch.truncated[env] = truncated, batch.ended[env] = terminated || truncated;
  return false;
}

// `console` is working memory. Where consoles share a warp every lane calls this, those without an env as not `wanted`.
template <class Processor>
INLINE void play(const Batch& batch, u32 env, Console& console, Processor processor, bool wanted) {
  for (bool paint_all = false; warp_any(wanted); paint_all = true)
    wanted = try_step(batch, env, console, processor, wanted, paint_all);
}
