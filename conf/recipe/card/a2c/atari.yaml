# @package _global_
env:
  warmup_steps: 200  # Or a thousand envs would show the same moment of a game.
