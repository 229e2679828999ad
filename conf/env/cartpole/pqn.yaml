# @package _global_
total_steps: 400_000
env:
  num_envs: 32
agent:
  reward_scale: 0.1
  rollout_steps: 64
  q_lambda: 0.95
  epochs: 4
  batches: 16
  epsilon: {start: 1.0, end: 0.1, steps: 80_000}
  warmup_steps: 2_000
network:
  normalize_input: frozen  # An episode ends before an input can grow far.
  vector_units: [128]
  hidden_units: 128
optimizer:
  learning_rate: 5e-4
  rate_factor: {start: 1.0, end: 0.02, steps: 400_000}
