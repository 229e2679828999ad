# @package _global_
defaults:
  - /recipe/card/_replay
  - _self_

agent:
  epsilon: {start: 1.0, end: 0.01, steps: 80_000}
optimizer:
  learning_rate: 1.5e-3
  rate_factor: {start: 1.0, end: 0.1, steps: 1_600_000}
