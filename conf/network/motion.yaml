# @package _global_
# The small network, with still things damped so that small moving ones stand out. small.yaml explains the keys.
network:
  name: motion
  normalize_input: true
  still_gain: 0.2
  convolutions:
    - {channels: 32, kernel: 6, stride: 6, padding: 0}
    - {channels: 32, kernel: 3, stride: 2, padding: 1}
  impala_channels: []
  spectral_norm: false
  vector_units: [256]
  hidden_units: 256
  shared_hidden: true
  encoder: {}
