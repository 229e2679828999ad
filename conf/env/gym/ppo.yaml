# @package _global_
total_steps: 300_000
agent:
  reward_scale: null
  rollout_steps: 64
  epochs: 4
  batches: 4
  entropy_weight: 0.01
  warmup_steps: 1_000
network:
  activation: tanh  # With relu it never finds Acrobot's goal.
  shared_hidden: false
optimizer:
  learning_rate: 1e-3
  rate_factor: {start: 1.0, end: 0.1, steps: 300_000}
