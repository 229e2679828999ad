# @package _global_
# A2C (Mnih et al., 2016) with GAE, sized for a laptop. recipe=paper gives the settings of OpenAI Baselines.
defaults:
  - /network/small
  - _self_
  - override /base_agent: a2c

total_steps: 4_000_000

agent:
  name: a2c
  _target_: rl.A2CAgent
  discount: 0.99
  clip_rewards: true            # To [-1, 1], for learning only. Logged scores are raw.
  reward_scale: 1.0             # Multiplies rewards after clipping, likewise. null: fitted to the returns.
  terminal_on_life_loss: true   # A lost life ends the return, though not the episode.
  rollout_steps: 5              # Steps of every env for each update.
  gae_lambda: 0.95              # 1 gives plain n-step returns.
  value_weight: 0.5             # Of the critic's mean squared error.
  entropy_weight: 0.01
  normalize_advantages: false   # To mean 0 and deviation 1 within each rollout.
  vtrace: false                 # Correct for the policy having changed since a step was taken.
  groups: 1                     # More, with vtrace: groups of envs take turns, for as many updates in each rollout.
  warmup_steps: 9_600           # Steps before learning starts, on which network.normalize_input measures.

replay: null

optimizer:
  learning_rate: 7e-4
  epsilon: 1e-5
  max_grad_norm: 0.5

eval:
  every_steps: 500_000

checkpoint:
  every_steps: 250_000
