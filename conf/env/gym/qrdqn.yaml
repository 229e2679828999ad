# @package _global_
defaults:
  - /env/gym/dqn
