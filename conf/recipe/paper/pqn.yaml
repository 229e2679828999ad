# @package _global_
# Gallici et al. (2024).
total_steps: 50_000_000
env:
  num_envs: 128
agent:
  rollout_steps: 32
  q_lambda: 0.65
  epochs: 2
  batches: 32
  epsilon: {start: 1.0, end: 0.001, steps: 5_000_000}
  warmup_steps: 0
network:
  layer_norm: true
  initializer: he
  shared_hidden: true
optimizer:
  name: radam
  learning_rate: 2.5e-4
  rate_factor: {start: 1.0, end: 1.0, steps: null}
