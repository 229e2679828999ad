# @package _global_
# The batching of Dalton et al. (2020): after every step, an update on the last 20 steps of 60 envs. 1 sample per insert.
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
