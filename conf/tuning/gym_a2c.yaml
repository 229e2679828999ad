# @package _global_
defaults:
  - gym
  - _self_

total_steps: 500_000

agent:
  rollout_steps: 8
  normalize_advantages: true
  warmup_steps: 1_000

network:
  shared_hidden: false

optimizer:
  learning_rate: 1e-3
