# @package _global_
# Data-efficient Rainbow (van Hasselt et al., 2019), as Kai Arulkumaran's reimplementation sets it.
env:
  num_envs: 1
agent:
  discount: 0.99
  batch_size: 32
  samples_per_insert: 32.0  # One update a step.
  target_period_updates: 2_000
  n_step: 20
  noise_scale: 0.1
  value_min: -10.0
  value_max: 10.0
  epsilon_with_noise: false
network:
  name: data_efficient
  normalize_input: false
  still_gain: 1.0
  convolutions:
    - {channels: 32, kernel: 5, stride: 5, padding: 0}
    - {channels: 64, kernel: 5, stride: 5, padding: 0}
  hidden_units: 256
  shared_hidden: false
replay:
  capacity: 101_000         # Everything.
  min_size: 1_600
  priority_exponent: 0.5
  importance_exponent: {start: 0.4, end: 1.0, steps: null}
optimizer:
  learning_rate: 1e-4
  rate_factor: {start: 1.0, end: 1.0, steps: null}
  epsilon: 1.5e-4
