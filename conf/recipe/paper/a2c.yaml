# @package _global_
# A2C as in OpenAI Baselines, which runs one env per CPU core.
total_steps: 10_000_000
env:
  num_envs: 16
agent:
  rollout_steps: 5
  gae_lambda: 1.0
  value_weight: 0.5
  entropy_weight: 0.01
  normalize_advantages: false
  warmup_steps: 0
network:
  shared_hidden: true
optimizer:
  name: rmsprop
  learning_rate: 7e-4
  rate_factor: {start: 1.0, end: 0.0, steps: null}
  epsilon: 1e-5
  square_decay: 0.99
  max_grad_norm: 0.5
