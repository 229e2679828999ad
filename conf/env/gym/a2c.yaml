# @package _global_
total_steps: 500_000
agent:
  reward_scale: null
  rollout_steps: 8
  entropy_weight: 0.001
  warmup_steps: 1_000
network:
  shared_hidden: false
optimizer:
  learning_rate: 1e-3
