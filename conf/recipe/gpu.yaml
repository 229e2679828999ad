# What an Atari run on CUDA starts from when it names no recipe. It follows published settings for many envs.
# docs/recipes.md has the sources, and what differs from them. A replay shrinks if the free memory is too small for it.
defaults: [/network/nature]

recipe: gpu
total_steps: 10_000_000

env:
  num_envs: 128

agent:
  discount: 0.99

optimizer:
  learning_rate: 2.5e-4
  rate_factor: {start: 1.0, end: 1.0, steps: null}

log:
  every_steps: 100_000

eval:
  episodes: 32
  num_envs: 32
  every_steps: 1_000_000

checkpoint:
  every_steps: 5_000_000

when:
  agent=rainbow,dqn,btr,qrdqn,drq:
    agent:
      batch_size: 512
      samples_per_insert: 4.0
      target_period_updates: 64
    replay:
      capacity: 1_048_576  # 7.4 GB of Atari frames.
    learner:
      overlap: true

  # The epsilon-Rainbow of Stooke and Abbeel (2018).
  agent=rainbow:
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

  # Adam as Stooke and Abbeel (2018) scale it to large batches.
  agent=dqn,qrdqn,drq:
    agent:
      epsilon: {start: 1.0, end: 0.01, steps: 1_000_000}
    replay:
      min_size: 50_000
    optimizer:
      epsilon: 1.953125e-5  # 0.01 / 512

  # Clark et al. (2024).
  agent=btr:
    env:
      num_envs: 64
    agent:
      discount: 0.997
      terminal_on_life_loss: false
      batch_size: 256
      target_period_updates: 500
      noise_scale: 0.5
      munchausen_online: true
      epsilon: {start: 1.0, end: 0.01, steps: 2_000_000, shape: exponential}
    network:
      name: impala
      convolutions: null
      impala_channels: [32, 64, 64]
      spectral_norm: true
    replay:
      min_size: 200_000
      importance_exponent: {start: 0.2, end: 0.2, steps: null}
    optimizer:
      learning_rate: 1e-4
      epsilon: 1.953125e-5  # 0.005 / 256

  # Dalton et al. (2020): after every step, an update on the last 20 steps of 60 envs.
  agent=a2c:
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

  agent=a2c env=atari:
    env:
      warmup_steps: 200  # Or a thousand envs would show the same moment of a game.

  # Gallici et al. (2024).
  agent=pqn:
    agent:
      rollout_steps: 32
      epochs: 2
      batches: 32
      epsilon: {start: 1.0, end: 0.001, steps: 1_000_000}
      warmup_steps: 0
    network:
      layer_norm: true
      initializer: he
      shared_hidden: true
    optimizer:
      name: radam

  # The PPO of rl_games for Breakout: 2 passes over 8,192 steps, in batches of 1,024.
  agent=ppo:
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
