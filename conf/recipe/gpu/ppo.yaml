# @package _global_
# The PPO of rl_games for Breakout: 2 passes over 8,192 steps, in batches of 1,024.
agent:
  rollout_steps: 64
  epochs: 2
  batches: 8
  warmup_steps: 0
network:
  shared_hidden: true
optimizer:
  learning_rate: 8e-4
  epsilon: 1e-8
  max_grad_norm: 1.0
