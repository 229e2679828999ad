# @package _global_
defaults:
  - gpu_rainbow
  - _self_

agent:
  discount: 0.997
  batch_size: 512

network:
  name: impala
  convolutions: null
  impala_channels: [32, 64, 64]
  spectral_norm: true

replay:
  capacity: 1_048_576  # Less, to leave room for the network's activations.

optimizer:
  learning_rate: 1.5e-4
