# @package _global_
defaults:
  - gym_rainbow
  - _self_

agent:
  discount: 0.99

network:
  normalize_input: true
  impala_channels: []
