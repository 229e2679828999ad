# @package _global_
# What every agent changes for an env of which nothing is known.
agent:
  clip_rewards: false
  terminal_on_life_loss: false

network:
  name: small
  still_gain: 1.0
  convolutions: null
  vector_units: [128]
  hidden_units: 128

optimizer:
  epsilon: 1e-8  # Rewards of any size must be able to move the weights.

eval:
  epsilon: 0.0
  clip_steps: 0  # More asks the env for render_mode=rgb_array.

log:
  every_steps: 1_000
