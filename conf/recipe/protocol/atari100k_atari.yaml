# @package _global_
env:
  repeat_prob: 0.0
