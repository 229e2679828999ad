# @package _global_
total_steps: 100_000
agent:
  discount: 0.99
  reward_scale: null
  samples_per_insert: 8.0
  target_period_updates: 50
  n_step: 3
  epsilon: {start: 1.0, end: 0.02, steps: 8_000}
replay:
  capacity: 50_000
  min_size: 1_000
  priority_exponent: 0.5
optimizer:
  learning_rate: 1e-3
  rate_factor: {start: 1.0, end: 0.1, steps: 100_000}
