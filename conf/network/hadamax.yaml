# @package _global_
# The encoder of Kooi et al. (2025). It needs a GPU to be quick. small.yaml explains the other keys.
network:
  name: hadamax
  normalize_input: false
  still_gain: 1.0
  convolutions: null
  impala_channels: []
  hadamax_blocks:  # Each multiplies two convolutions, and then max-pools with this window and stride.
    - {channels: 32, kernel: 8, pool: 4, stride: 4}
    - {channels: 64, kernel: 4, pool: 2, stride: 2}
    - {channels: 64, kernel: 3, pool: 3, stride: 1}
  spectral_norm: false
  layer_norm: true
  activation: gelu
  initializer: he
  vector_units: [256]
  hidden_units: 512
  shared_hidden: true
  encoder: {}
