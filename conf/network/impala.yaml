# @package _global_
# The Impala encoder at twice its width, as in Clark et al. (2024). small.yaml explains the keys.
network:
  name: impala
  normalize_input: false
  still_gain: 1.0
  convolutions: null
  impala_channels: [32, 64, 64]
  spectral_norm: true
  vector_units: [256]
  hidden_units: 512
  shared_hidden: false
  encoder: {}
