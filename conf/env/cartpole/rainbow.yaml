# @package _global_
total_steps: 80_000
agent:
  discount: 0.99
  target_period_updates: 25
  n_step: 10
  value_min: 0.0
  value_max: 100.0  # A reward of 1 for ever, at a discount of 0.99.
  epsilon: {start: 1.0, end: 0.05, steps: 10_000}
replay:
  capacity: 100_000
  min_size: 2_000
  priority_exponent: 0.5
network:
  normalize_input: frozen  # An episode ends before an input can grow far.
  vector_units: [128]
  hidden_units: 128
optimizer:
  learning_rate: 3e-3
  rate_factor: {start: 1.0, end: 0.05, steps: 80_000}
  epsilon: 1.5e-4
eval:
  epsilon: 0.0
