# @package _global_
eval:
  every_steps: 2_000_000
checkpoint:
  every_steps: 2_000_000
