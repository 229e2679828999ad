# @package _global_
defaults:
  - /env/gym/dqn
  - _self_

agent:
  augment_shift: null
