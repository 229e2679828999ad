# @package _global_
# Mnih et al. (2015), with the optimizer's epsilon as DQN Zoo scales it to a mean over the batch.
total_steps: 50_000_000
env:
  num_envs: 1
agent:
  batch_size: 32
  samples_per_insert: 8.0       # One update every 4 steps.
  target_period_updates: 2_500  # 10,000 steps.
  n_step: 1
  epsilon: {start: 1.0, end: 0.1, steps: 1_000_000}
replay:
  capacity: 1_000_000
  min_size: 50_000
optimizer:
  name: centered_rmsprop
  learning_rate: 2.5e-4
  rate_factor: {start: 1.0, end: 1.0, steps: null}
  epsilon: 9.765625e-6          # 0.01 / 32**2
  square_decay: 0.95
  max_grad_norm: null
eval:
  epsilon: 0.05
