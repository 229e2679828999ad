# @package _global_
# Schulman et al. (2017), as OpenAI Baselines and CleanRL set it.
total_steps: 10_000_000
env:
  num_envs: 8
agent:
  rollout_steps: 128
  gae_lambda: 0.95
  epochs: 4
  batches: 4
  clip_range: 0.1
  value_clip: 0.1
  value_weight: 0.25  # Theirs is 0.5, on half the squared error.
  entropy_weight: 0.01
  warmup_steps: 0
network:
  activation: relu
  shared_hidden: true
optimizer:
  learning_rate: 2.5e-4
  rate_factor: {start: 1.0, end: 0.0, steps: null}
  epsilon: 1e-5
