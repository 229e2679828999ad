# @package _global_
# The epsilon-Rainbow of Stooke and Abbeel (2018).
defaults:
  - /recipe/gpu/_replay
  - _self_

agent:
  target_period_updates: 16
  n_step: 3
  noise_scale: 0.1  # A whole batch shares one draw, so a large batch does not average more noise away.
  epsilon: {start: 1.0, end: 0.01, steps: 250_000}
network:
  normalize_input: true  # As the fastest published runs with many envs do: those of rl_games and CuLE.
  initializer: he
replay:
  min_size: 20_000
  priority_exponent: 0.5
  importance_exponent: {start: 0.4, end: 1.0, steps: null}
optimizer:
  learning_rate: 5e-4
  rate_factor: {start: 1.0, end: 0.1, steps: 10_000_000}
  epsilon: 9.765625e-6  # 0.005 / 512
