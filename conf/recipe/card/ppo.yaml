# @package _global_
defaults:
  - /recipe/card/_rollout
  - _self_

total_steps: 10_000_000
agent:
  rollout_steps: 32
optimizer:
  learning_rate: 1e-3
  rate_factor: {start: 1.0, end: 0.1, steps: 10_000_000}
