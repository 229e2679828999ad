# @package _global_
# Clark et al. (2024), but for epsilon: theirs decays exponentially, with a time constant of 2M steps, and ends half-way.
total_steps: 50_000_000

env:
  num_envs: 64

agent:
  discount: 0.997
  terminal_on_life_loss: false
  batch_size: 256
  samples_per_insert: 4.0  # One update for each step of the 64 envs.
  target_period_updates: 500
  epsilon: {start: 1.0, end: 0.01, steps: 4_000_000}

network:
  name: impala
  convolutions: null
  impala_channels: [32, 64, 64]
  spectral_norm: true

replay:
  capacity: 1_048_576
  min_size: 200_000

optimizer:
  learning_rate: 1e-4
  rate_factor: {start: 1.0, end: 1.0, steps: null}
  epsilon: 1.953125e-5     # 0.005 / 256
