# Each agent's published settings. This sets every key that an env's tuning changes.
defaults: [/network/nature]

recipe: paper

agent:
  discount: 0.99
  clip_rewards: true
  reward_scale: 1.0
  terminal_on_life_loss: true

eval:
  every_steps: 1_000_000
  epsilon: 0.0

checkpoint:
  every_steps: 1_000_000

when:
  # Hessel et al. (2018).
  agent=rainbow:
    total_steps: 50_000_000
    env:
      num_envs: 1
    agent:
      batch_size: 32
      samples_per_insert: 8.0       # One update every 4 steps.
      target_period_updates: 2_000  # 8,000 steps.
      n_step: 3
      noise_scale: 0.5
      atoms: 51
      value_min: -10.0
      value_max: 10.0
      epsilon: {start: 1.0, end: 0.01, steps: 62_500}  # Used only with agent.noisy=false.
      epsilon_with_noise: false
    replay:
      capacity: 1_000_000
      min_size: 20_000
      priority_exponent: 0.5
      importance_exponent: {start: 0.4, end: 1.0, steps: null}
    optimizer:
      name: adam
      learning_rate: 6.25e-5
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 1.5e-4
      square_decay: 0.999
      max_grad_norm: 10.0

  # Mnih et al. (2015), with the optimizer's epsilon as DQN Zoo scales it to a mean over the batch.
  agent=dqn:
    total_steps: 50_000_000
    env:
      num_envs: 1
    agent:
      batch_size: 32
      samples_per_insert: 8.0       # One update every 4 steps.
      target_period_updates: 2_500  # 10,000 steps.
      n_step: 1
      epsilon: {start: 1.0, end: 0.1, steps: 1_000_000}
    replay:
      capacity: 1_000_000
      min_size: 50_000
    optimizer:
      name: centered_rmsprop
      learning_rate: 2.5e-4
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 9.765625e-6          # 0.01 / 32**2
      square_decay: 0.95
      max_grad_norm: null
    eval:
      epsilon: 0.05

  # Clark et al. (2024), but for epsilon: theirs decays exponentially, with a time constant of 2M steps, and ends half-way.
  agent=btr:
    total_steps: 50_000_000
    env:
      num_envs: 64
    agent:
      discount: 0.997
      terminal_on_life_loss: false
      batch_size: 256
      samples_per_insert: 4.0  # One update for each step of the 64 envs.
      target_period_updates: 500
      epsilon: {start: 1.0, end: 0.01, steps: 4_000_000}
    network:
      name: impala
      convolutions: null
      impala_channels: [32, 64, 64]
      spectral_norm: true
    replay:
      capacity: 1_048_576
      min_size: 200_000
    optimizer:
      learning_rate: 1e-4
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 1.953125e-5     # 0.005 / 256

  # A2C as in OpenAI Baselines, which runs one env per CPU core.
  agent=a2c:
    total_steps: 10_000_000
    env:
      num_envs: 16
    agent:
      rollout_steps: 5
      gae_lambda: 1.0
      value_weight: 0.5
      entropy_weight: 0.01
      normalize_advantages: false
      warmup_steps: 0
    network:
      shared_hidden: true
    optimizer:
      name: rmsprop
      learning_rate: 7e-4
      rate_factor: {start: 1.0, end: 0.0, steps: null}
      epsilon: 1e-5
      square_decay: 0.99
      max_grad_norm: 0.5

  # Gallici et al. (2024).
  agent=pqn:
    total_steps: 50_000_000
    env:
      num_envs: 128
    agent:
      rollout_steps: 32
      q_lambda: 0.65
      epochs: 2
      batches: 32
      epsilon: {start: 1.0, end: 0.001, steps: 5_000_000}
      warmup_steps: 0
    network:
      layer_norm: true
      shared_hidden: true
    optimizer:
      name: radam
      learning_rate: 2.5e-4
      rate_factor: {start: 1.0, end: 1.0, steps: null}

  # The papers predate sticky actions.
  env=atari:
    env:
      repeat_prob: 0.0
      max_noop_steps: 30

  # Unlike the older papers, this one has sticky actions.
  agent=btr env=atari:
    env:
      repeat_prob: 0.25
