# @package _global_
total_steps: 80_000
agent:
  discount: 0.99
  reward_scale: 0.1
  target_period_updates: 25
  n_step: 10
  epsilon: {start: 1.0, end: 0.05, steps: 10_000}
replay:
  capacity: 100_000
  min_size: 2_000
network:
  normalize_input: frozen  # An episode ends before an input can grow far.
  vector_units: [64]
  hidden_units: 64
optimizer:
  learning_rate: 3e-3
  rate_factor: {start: 1.0, end: 0.05, steps: 80_000}
eval:
  epsilon: 0.0
