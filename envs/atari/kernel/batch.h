// What Python hands to the kernels. `layout.py` mirrors these structs, and the build checks that the two agree.
#pragma once
#include "program.h"
#include "random.h"
#include "rules.h"

// One instruction of a start script; see `start.h`.
struct Command {
  enum Kind : u32 { END, PLUG_IN, POWER, CLEAR, REMEMBER, JUMP_IF, JUMP, UNSEEN, SEEN, ACT };
  Kind kind;
  u32 input;
  u32 count;
  u32 spread;  // Frames are `count` plus a random number below this.
  u32 target;
};

// The source pixels of one output pixel along one axis, for area resizing.
struct Taps {
  u32 first, count;
  float weight[4];
};

constexpr u32 SMALL = 84, MAX_HEIGHT = 256;

// All that is the same for every env of a batch.
struct Game {
  Hardware hardware;
  u32 frameskip, frame_stack, max_frames;
  u32 painted_frames;  // How many of a step's last frames anybody sees.
  u32 channels;        // 1 or 3, or 0 to observe RAM.
  u32 rescale;
  u32 frame_size;      // Bytes in one observed frame.
  u32 action_count;
  u64 repeat_below;    // An action sticks when a 32-bit draw is below this.
  u8 inputs[24];       // For each action.
  u8 palette[3][256];
  Taps columns[SMALL], rows[SMALL];
  Command script[320];
  Term terms[4096];    // The rules of a frame come first.
};

// The frame that the last one is pooled with.
enum Partner : u8 { ALONE, OTHER_SCREEN, SPARE_SCREEN };

struct Episode {
  Variables rules;
  u32 frames;
  u8 held[2];  // Each player's input on the last frame.
  u8 partner;
  u8 spare;
};

// An env, but for its screens and frame stack. A new episode replaces all of it except the generator.
struct alignas(16) EnvState {
  Rng rng;
  ConsoleState console;
  Episode episode;
  Twister twister;
  u8 spare[20];
};

enum Fault : u32 { BAD_ACTION, ENDLESS_START, FAULTS };

// A launch runs some of these for each env, in this order. The last three touch only envs that are `ended`.
enum Phase : u32 { PLAY = 1, OBSERVE = 2, COPY_START = 4, RUN_SCRIPT = 8, BEGIN = 16 };

struct Batch {
  const Game* game;
  EnvState* states;
  u8* screens;  // [N, 2, H, 160]
  u8* stacks;   // [N, stack, frame]
  i32* faults;  // One flag for each `Fault`.
  u8* ended;
  const EnvState* pool_states;
  const u8* pool_screens;
  const i64* actions;
  const i64* second_actions;  // May be null.
  u8* spare_screens;          // [N, H, 160], needed only within a step.
  u8* obs;
  u8* final_obs;
  float* reward;
  u8* terminated;
  u8* truncated;
  i32* lives;
  u8* life_lost;
  Site* profile;  // [N, SITES]. May be null.
  u32 count;
  u32 phases;
  u32 argument;  // How many of the pool's starts COPY_START chooses from, or the command at which RUN_SCRIPT begins.
  u32 width;     // Threads on a CPU, consoles per warp on a GPU. It cannot change results.
  Program program;  // On a CPU, what runs the 6507 in place of the interpreter. May be null.

  INLINE u64 screen_size() const { return game->hardware.formats[0].height * WIDTH; }
  INLINE u8* screens_of(u64 env) const { return screens + env * 2 * screen_size(); }
  INLINE Site* profile_of(u64 env) const { return profile ? profile + env * SITES : nullptr; }
  INLINE u8* spare_screen_of(u64 env) const { return spare_screens + env * screen_size(); }
};

#include "layout_checks.h"
