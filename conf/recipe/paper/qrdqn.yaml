# @package _global_
# Dabney et al. (2018), as DQN Zoo sets it.
total_steps: 50_000_000
env:
  num_envs: 1
agent:
  batch_size: 32
  samples_per_insert: 8.0       # One update every 4 steps.
  target_period_updates: 2_500  # 10,000 steps.
  quantiles: 201
  epsilon: {start: 1.0, end: 0.01, steps: 1_050_000}
replay:
  capacity: 1_000_000
  min_size: 50_000
optimizer:
  learning_rate: 5e-5
  rate_factor: {start: 1.0, end: 1.0, steps: null}
  epsilon: 3.125e-4             # 0.01 / 32
eval:
  epsilon: 0.001
