# @package _global_
agent:
  reward_scale: null
  augment_shift: null
