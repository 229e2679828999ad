# @package _global_
defaults:
  - /env/cartpole/dqn
