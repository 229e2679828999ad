# @package _global_
# Dalton et al. (2020): after every step, an update on the last 20 steps of 60 envs.
defaults:
  - _self_
  - optional /recipe/gpu/a2c: ${base_env}

env:
  num_envs: 1_200
agent:
  rollout_steps: 20
  groups: 20
  vtrace: true
  gae_lambda: 1.0
  warmup_steps: 24_000
network:
  normalize_input: true
  shared_hidden: true
optimizer:
  learning_rate: 6.5e-4
eval:
  every_steps: 2_500_000  # So many envs get through these while one long game is evaluated.
