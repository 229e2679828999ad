// Starting an episode, by playing ALE's start sequence or by copying a start that was played earlier.
#pragma once
#include "batch.h"

// Runs the commands that `games/script.py` writes for a game:
//   PLUG_IN   Seed the console's generator with `count`, and fill RAM from it.
//   POWER     Reset the hardware, with the difficulty switches at `input`; into the format probe if `count`.
//   CLEAR     Zero the rules' variables, then run the terms at `count`.
//   REMEMBER  Keep the byte at address `count` for the terms that follow.
//   JUMP_IF   Go to `target` if the terms at `count` give true.
//   UNSEEN, SEEN, ACT   Hold `input` for some frames. The rules run on the last two kinds. ACT frames also count
//             towards the episode's length and are skipped once it has ended; a SEEN frame counts if `target`.
struct Script {
  // No game needs a fifth of this. A user's rules can ask for a mode that never shows.
  static constexpr u32 MAX_FRAMES = 50000;

  const Game& game;
  Console& console;
  EnvState* saved;
  const Command* command;
  Episode episode{};
  u32 frames_left = 0, frames_run = 0, was = 0;
  u32 reward = 0;

  // Carry out commands up to the next frame, and return whether there is one.
  INLINE bool prepare_frame() {
    while (!frames_left) {
      if (command->kind == Command::END) return false;
      if (command->kind < Command::UNSEEN) {
        perform(*command++);
        continue;
      }
      frames_left = command->count + (command->spread ? Rng::below(saved->rng.draw(), command->spread) : 0);
      if (!frames_left) command++;
    }
    return ++frames_run <= MAX_FRAMES;
  }

  INLINE bool frame_is_skipped() const { return command->kind == Command::ACT && episode.rules.at[TERMINAL]; }

  INLINE void judge_frame() {
    console.dim_unfinished_frame();
    if (command->kind == Command::UNSEEN) return;
    evaluate(game.terms, console, episode.rules);
    reward += u32(episode.rules.at[REWARD]);
    episode.frames += command->kind == Command::ACT || command->target;
  }

 private:
  INLINE void perform(const Command& now) {
    Twister& twister = saved->twister;
    if (now.kind == Command::PLUG_IN) {
      twister.seed(now.count);
      for (u8& byte : console.ram) byte = u8(twister.draw());
      twister.draw();
      console.cartridge.dpc.random = 1;
    } else if (now.kind == Command::POWER) {
      console.probing = u8(now.count);
      console.reset(twister.draw());
      if (game.hardware.rom.superchip) {
        for (u8& byte : console.cartridge.ram) byte = u8(twister.draw());
      }
      console.controls.set_difficulty(now.input);
      console.controls.centre_paddles(game.hardware.wiring);
      if (console.probing) console.controls.resistance[0] = console.controls.resistance[1] = 0;
      episode = Episode{};
    } else if (now.kind == Command::REMEMBER) {
      was = peek(console, i32(now.count));
    } else {
      if (now.kind == Command::CLEAR) episode.rules = Variables{};
      const bool holds = now.kind == Command::JUMP || evaluate(game.terms + now.count, console, episode.rules, was);
      if (holds && now.kind != Command::CLEAR) command = game.script + now.target;
    }
  }
};

// Called like `play`.
template <class Processor>
INLINE void run_script(const Batch& batch, u32 env, Console& console, Processor processor, bool wanted) {
  const Game& game = *batch.game;
  wanted = wanted && batch.ended[env];
  Script script{game, console, wanted ? batch.states + env : nullptr, game.script + batch.argument};
  if (wanted) {
    console.load(script.saved->console, game.hardware, batch.screens_of(env));
    script.episode = script.saved->episode;
  }
  for (bool more = wanted; more = more && script.prepare_frame(), warp_any(more);) {
    const bool runs = more && !script.frame_is_skipped();
    if (runs) console.controls.apply(game.hardware.wiring, script.command->input, 0);
    console.run_frame(processor, runs, game.painted_frames);
    if (runs) script.judge_frame();
    if (more && !--script.frames_left) script.command++;
  }
  if (!wanted) return;
  if (script.frames_run > Script::MAX_FRAMES) batch.faults[ENDLESS_START] = 1;
  // Frames within a game pay. Those of the start that follows a step do not.
  if (batch.reward && !batch.actions) batch.reward[env] = float(i32(script.reward));
  console.store(script.saved->console);
  script.saved->episode = script.episode;
}

// Copy a random start from the pool. Several threads may share the work: this is part `part` of `parts`.
INLINE void copy_start(const Batch& batch, u32 env, u32 part, u32 parts) {
  static_assert(sizeof(Rng) == sizeof(Chunk), "the generator is the one chunk that is kept");
  if (!batch.ended[env]) return;
  const u64 row = Rng::below(batch.states[env].rng.peek(), batch.argument);
  const auto copy = [=](void* to, const void* from, u64 skip, u64 size) {
    for (u64 i = skip + part; i < size / sizeof(Chunk); i += parts)
      static_cast<Chunk*>(to)[i] = static_cast<const Chunk*>(from)[i];
  };
  copy(batch.states + env, batch.pool_states + row, 1, sizeof(EnvState));
  copy(batch.screens_of(env), batch.pool_screens + row * 2 * batch.screen_size(), 0, 2 * batch.screen_size());
}

// What is left to do once an env holds a new start.
INLINE void begin_episode(const Batch& batch, u32 env) {
  EnvState& state = batch.states[env];
  state.rng.count++;  // `copy_start` only peeked.
  batch.lives[env] = state.episode.rules.at[LIVES];
}
