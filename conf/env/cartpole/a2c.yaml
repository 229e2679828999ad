# @package _global_
total_steps: 800_000
env:
  num_envs: 32
agent:
  reward_scale: 0.01  # Values then stay below 1, within reach of a new critic.
  rollout_steps: 32
  gae_lambda: 1.0
  entropy_weight: 0.01
  normalize_advantages: true
  warmup_steps: 0
network:
  normalize_input: false
  vector_units: []
  hidden_units: 128
  shared_hidden: false
optimizer:
  learning_rate: 3e-3
  rate_factor: {start: 1.0, end: 0.05, steps: 800_000}
  max_grad_norm: null
