# @package _global_
# The batches of its paper.
defaults:
  - /recipe/card/_replay
  - _self_

env:
  num_envs: 64
agent:
  batch_size: 256
  target_period_updates: 500
optimizer:
  epsilon: 1.953125e-5
