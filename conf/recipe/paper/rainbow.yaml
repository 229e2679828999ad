# @package _global_
# Hessel et al. (2018).
total_steps: 50_000_000
env:
  num_envs: 1
agent:
  batch_size: 32
  samples_per_insert: 8.0       # One update every 4 steps.
  target_period_updates: 2_000  # 8,000 steps.
  n_step: 3
  noise_scale: 0.5
  atoms: 51
  value_min: -10.0
  value_max: 10.0
  epsilon: {start: 1.0, end: 0.01, steps: 62_500}  # Used only with agent.noisy=false.
  epsilon_with_noise: false
replay:
  capacity: 1_000_000
  min_size: 20_000
  priority_exponent: 0.5
  importance_exponent: {start: 0.4, end: 1.0, steps: null}
optimizer:
  name: adam
  learning_rate: 6.25e-5
  rate_factor: {start: 1.0, end: 1.0, steps: null}
  epsilon: 1.5e-4
  square_decay: 0.999
  max_grad_norm: 10.0
eval:
  noise: true
