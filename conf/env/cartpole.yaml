# @package _global_
defaults:
  - override /base_env: cartpole

env:
  name: cartpole
  num_envs: 16
  max_episode_steps: 500
  device: null  # Where the env runs. null: with the learner.
