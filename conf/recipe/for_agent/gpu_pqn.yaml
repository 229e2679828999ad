# @package _global_
# Batches of 1,024, and 2 samples per insert.
agent:
  rollout_steps: 16
  epochs: 2
  batches: 16
  epsilon: {start: 1.0, end: 0.001, steps: 5_000_000}
  warmup_steps: 0

network:
  layer_norm: true
  shared_hidden: true

optimizer:
  learning_rate: 5e-4
