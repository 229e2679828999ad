# @package _global_
defaults:
  - /env/cartpole/dqn
  - _self_

agent:
  augment: false  # There is no image.
