// Joysticks, paddles and the console's switches. They change only between frames.
#pragma once
#include "platform.h"

enum Input : u32 { UP = 1, DOWN = 2, LEFT = 4, RIGHT = 8, FIRE = 16, RESET = 32, SELECT = 64 };

// How a game's controllers are plugged in.
struct Wiring {
  u32 paddle_ports;  // How many ports hold a pair of paddles. With 0, both hold joysticks.
  u32 swapped;       // The first player has the second joystick, or the second paddle.
  u32 paddle_max;    // ohms
};

struct Controls {
  static constexpr u32 PADDLE_MIN = 27450, PADDLE_STEP = 23000;

  u32 resistance[2];  // The left port's paddles.
  u8 port_a;          // SWCHA
  u8 switches;        // SWCHB
  u8 buttons;         // Bit i: joystick i's button is down.
  u8 direction_a;     // SWACNT, which only reads back.

  INLINE void centre_paddles(const Wiring& wiring) {
    resistance[0] = resistance[1] = PADDLE_MIN + (wiring.paddle_max - PADDLE_MIN) / 2;
  }

  INLINE void set_difficulty(u32 difficulty) { switches = u8(difficulty << 6 | 0x3F); }

  // Hold these inputs for the next frame.
  INLINE void apply(const Wiring& wiring, u32 first, u32 second) {
    switches = u8((switches | 3) & ~(first >> 5));
    const u32 left = wiring.swapped ? second : first, right = wiring.swapped ? first : second;
    if (wiring.paddle_ports) {
      turn(resistance[0], left, wiring), turn(resistance[1], right, wiring);
      port_a = u8(~((left & FIRE) << 3 | (right & FIRE) << 2)), buttons = 0;
    } else {
      port_a = u8(~((left & 15) << 4 | (right & 15))), buttons = u8((left & FIRE) >> 4 | (right & FIRE) >> 3);
    }
  }

 private:
  static INLINE void turn(u32& ohms, u32 input, const Wiring& wiring) {
    if (input & RIGHT) ohms = greater(ohms, PADDLE_MIN + PADDLE_STEP) - PADDLE_STEP;
    if (input & LEFT) ohms = lesser(ohms + PADDLE_STEP, wiring.paddle_max);
  }
};
