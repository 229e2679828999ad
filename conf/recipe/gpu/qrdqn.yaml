# @package _global_
defaults:
  - /recipe/gpu/dqn
