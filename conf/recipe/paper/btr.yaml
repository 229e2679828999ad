# @package _global_
# Clark et al. (2024), as their code has it.
defaults:
  - _self_
  - optional /recipe/paper/btr: ${base_env}

total_steps: 50_000_000
env:
  num_envs: 64
agent:
  discount: 0.997
  terminal_on_life_loss: false
  batch_size: 256
  samples_per_insert: 4.0  # One update for each step of the 64 envs.
  target_period_updates: 500
  n_step: 3
  noise_scale: 0.5
  value_min: -10.0         # These two apply only with agent.iqn=false.
  value_max: 10.0
  munchausen_online: true
  epsilon: {start: 1.0, end: 0.01, steps: 2_000_000, shape: exponential}
  epsilon_until: 0.5
network:
  name: impala
  convolutions: null
  impala_channels: [32, 64, 64]
  spectral_norm: true
replay:
  capacity: 1_048_576
  min_size: 200_000
  importance_exponent: {start: 0.2, end: 0.2, steps: null}
optimizer:
  learning_rate: 1e-4
  rate_factor: {start: 1.0, end: 1.0, steps: null}
  epsilon: 1.953125e-5     # 0.005 / 256
eval:
  episodes: 100
  every_steps: 250_000
  num_envs: 10
  epsilon: 0.01
  greedy_after: 31_600_000  # The first 126 evaluations.
