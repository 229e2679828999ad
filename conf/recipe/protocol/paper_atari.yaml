# @package _global_
# The papers predate sticky actions.
env:
  repeat_prob: 0.0
  max_noop_steps: 30
