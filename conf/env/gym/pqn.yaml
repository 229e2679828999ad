# @package _global_
total_steps: 300_000
agent:
  reward_scale: null
  rollout_steps: 16
  epochs: 4
  batches: 2
  epsilon: {start: 1.0, end: 0.02, steps: 8_000}
  warmup_steps: 1_000
optimizer:
  learning_rate: 1e-3
  rate_factor: {start: 1.0, end: 0.1, steps: 300_000}
