# @package _global_
defaults:
  - /recipe/card/_rollout
  - _self_

total_steps: 10_000_000
agent:
  batches: 16
  epsilon: {start: 1.0, end: 0.001, steps: 1_000_000}
optimizer:
  learning_rate: 5e-4
