# @package _global_
total_steps: 60_000
agent:
  discount: 0.98
  reward_scale: null
  batch_size: 128
  samples_per_insert: 16.0
  target_period_updates: 20
  epsilon: {start: 1.0, end: 0.02, steps: 20_000}
replay:
  capacity: 50_000
  min_size: 1_000
eval:
  epsilon: 0.02  # A purely greedy policy can stall in a state that training's random actions always left.
optimizer:
  learning_rate: 2e-3
  rate_factor: {start: 1.0, end: 0.05, steps: 60_000}
