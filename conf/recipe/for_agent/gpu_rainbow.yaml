# @package _global_
agent:
  discount: 0.99
  batch_size: 1_024
  samples_per_insert: 4.0
  target_period_updates: 200
  n_step: 3
  epsilon: {start: 1.0, end: 0.01, steps: 1_000_000}

replay:
  capacity: 2_000_000  # 14.2 GB of Atari frames.
  min_size: 200_000

optimizer:
  learning_rate: 2.5e-4
  epsilon: 5e-6
