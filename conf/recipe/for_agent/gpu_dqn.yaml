# @package _global_
defaults:
  - gpu_rainbow
  - _self_

agent:
  n_step: 1
