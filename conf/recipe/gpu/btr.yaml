# @package _global_
# Clark et al. (2024).
defaults:
  - /recipe/gpu/_replay
  - _self_

env:
  num_envs: 64
agent:
  discount: 0.997
  terminal_on_life_loss: false
  batch_size: 256
  target_period_updates: 500
  noise_scale: 0.5
  munchausen_online: true
  epsilon: {start: 1.0, end: 0.01, steps: 2_000_000, shape: exponential}
network:
  name: impala
  convolutions: null
  impala_channels: [32, 64, 64]
  spectral_norm: true
replay:
  min_size: 200_000
  importance_exponent: {start: 0.2, end: 0.2, steps: null}
optimizer:
  learning_rate: 1e-4
  epsilon: 1.953125e-5  # 0.005 / 256
