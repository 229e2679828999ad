# @package _global_
# PQN (Gallici et al., 2024), sized for a laptop. recipe=paper gives the published settings.
defaults:
  - /network/small
  - _self_
  - override /base_agent: pqn

total_steps: 2_000_000

agent:
  name: pqn
  _target_: rl.PQNAgent
  discount: 0.99
  clip_rewards: true            # To [-1, 1], for learning only. Logged scores are raw.
  reward_scale: 1.0             # Multiplies rewards after clipping, likewise. null: fitted to the returns.
  terminal_on_life_loss: true   # A lost life ends the return, though not the episode.
  rollout_steps: 32             # Steps of every env between rounds of learning.
  q_lambda: 0.65                # 0 gives one-step Q-learning.
  epochs: 2                     # Passes over each rollout.
  batches: 8                    # Updates in each pass.
  epsilon: {start: 1.0, end: 0.001, steps: 200_000}  # The share of random actions.
  warmup_steps: 9_600           # Steps before learning starts, on which network.normalize_input measures.
  augment: false                # DrQ's random changes to the images that it learns from.
  augment_shift: 4              # By up to this many pixels. null: 4, or 0 for a grid of up to 16x16.
  augment_intensity: 0.05       # The deviation of a factor on their brightness.

network:
  layer_norm: true

replay: null

optimizer:
  learning_rate: 2.5e-4
  epsilon: 1e-8

eval:
  every_steps: 500_000

checkpoint:
  every_steps: 250_000
