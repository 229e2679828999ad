# @package _global_
# Gallici et al. (2024).
agent:
  rollout_steps: 32
  epochs: 2
  batches: 32
  epsilon: {start: 1.0, end: 0.001, steps: 1_000_000}
  warmup_steps: 0
network:
  layer_norm: true
  initializer: he
  shared_hidden: true
optimizer:
  name: radam
