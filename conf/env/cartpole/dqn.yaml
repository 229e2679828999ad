# @package _global_
total_steps: 224_000
agent:
  discount: 0.98
  reward_scale: 0.02  # Values then stay below 1, within reach of a new network.
  batch_size: 128
  samples_per_insert: 8.0
  target_period_updates: 20
  epsilon: {start: 1.0, end: 0.05, steps: 20_000}
replay:
  capacity: 20_000
  min_size: 2_000
network:
  normalize_input: frozen  # An episode ends before an input can grow far.
  vector_units: [128]
  hidden_units: 128
optimizer:
  learning_rate: 3e-3
  rate_factor: {start: 1.0, end: 0.03, steps: 128_000}
eval:
  epsilon: 0.0
