# @package _global_
agent:
  batch_size: 512
  samples_per_insert: 4.0
  target_period_updates: 64
replay:
  capacity: 1_048_576  # 7.4 GB of Atari frames.
learner:
  overlap: true
