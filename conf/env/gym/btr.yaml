# @package _global_
defaults:
  - /env/gym/rainbow
  - _self_

replay:
  priority_exponent: 0.2
network:
  normalize_input: true
  impala_channels: []
  spectral_norm: false
