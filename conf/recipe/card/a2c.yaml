# @package _global_
# The batching of Dalton et al. (2020), at the learning rate with which a fork of CuLE reports +18 on Pong.
defaults:
  - /recipe/card/_rollout
  - _self_
  - optional /recipe/card/a2c: ${base_env}

total_steps: 20_000_000
env:
  num_envs: 1_200
agent:
  rollout_steps: 20
  groups: 20
  vtrace: true
  gae_lambda: 1.0
  warmup_steps: 24_000
optimizer:
  learning_rate: 1.5e-3
