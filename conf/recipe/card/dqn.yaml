# @package _global_
defaults:
  - /recipe/card/_replay
  - _self_

agent:
  epsilon: {start: 1.0, end: 0.01, steps: 200_000}
optimizer:
  learning_rate: 7e-4
