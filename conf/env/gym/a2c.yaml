# @package _global_
total_steps: 500_000
agent:
  reward_scale: 0.1  # Keeps the critic's loss from drowning the actor's in their shared layers.
  rollout_steps: 8
  entropy_weight: 0.001
  warmup_steps: 1_000
network:
  shared_hidden: false
optimizer:
  learning_rate: 1e-3
