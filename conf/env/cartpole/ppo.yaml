# @package _global_
total_steps: 200_000
agent:
  reward_scale: 0.02
  rollout_steps: 32
  epochs: 8
  batches: 2
  entropy_weight: 0.0
  warmup_steps: 0
network:
  name: small
  still_gain: 1.0
  normalize_input: false
  vector_units: []
  hidden_units: 128
  shared_hidden: false
optimizer:
  learning_rate: 2e-3
  rate_factor: {start: 1.0, end: 0.05, steps: 200_000}
