# @package _global_
# The network of Mnih et al. (2015). small.yaml explains the keys.
network:
  name: nature
  normalize_input: false
  still_gain: 1.0
  convolutions:
    - {channels: 32, kernel: 8, stride: 4, padding: 0}
    - {channels: 64, kernel: 4, stride: 2, padding: 0}
    - {channels: 64, kernel: 3, stride: 1, padding: 0}
  impala_channels: []
  spectral_norm: false
  vector_units: [256]
  hidden_units: 512
  shared_hidden: false
  encoder: {}
