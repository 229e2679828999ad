# @package _global_
defaults:
  - gym_rainbow
  - _self_

replay:
  priority_exponent: 0.2

network:
  normalize_input: true
  impala_channels: []
