# @package _global_
total_steps: 2_000_000
agent:
  batch_size: 512
  target_period_updates: 16
replay:
  min_size: 20_000
