# @package _global_
# Adam as Stooke and Abbeel (2018) scale it to large batches.
defaults:
  - /recipe/gpu/_replay
  - _self_

agent:
  epsilon: {start: 1.0, end: 0.01, steps: 1_000_000}
replay:
  min_size: 50_000
optimizer:
  epsilon: 1.953125e-5  # 0.01 / 512
