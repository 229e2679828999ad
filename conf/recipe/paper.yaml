# Each agent's published settings. This sets every key that an env's tuning changes. DrQ's are recipe=atari100k.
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
    eval:
      noise: true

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

  # Dabney et al. (2018), as DQN Zoo sets it.
  agent=qrdqn:
    total_steps: 50_000_000
    env:
      num_envs: 1
    agent:
      batch_size: 32
      samples_per_insert: 8.0       # One update every 4 steps.
      target_period_updates: 2_500  # 10,000 steps.
      quantiles: 201
      epsilon: {start: 1.0, end: 0.01, steps: 1_050_000}
    replay:
      capacity: 1_000_000
      min_size: 50_000
    optimizer:
      learning_rate: 5e-5
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 3.125e-4             # 0.01 / 32
    eval:
      epsilon: 0.001

  # Clark et al. (2024), as their code has it.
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
      n_step: 3
      noise_scale: 0.5
      value_min: -10.0         # These two apply only with agent.iqn=false.
      value_max: 10.0
      munchausen_online: true
      epsilon: {start: 1.0, end: 0.01, steps: 2_000_000, shape: exponential}
      epsilon_until: 0.5
    network:
      name: impala
      convolutions: null
      impala_channels: [32, 64, 64]
      spectral_norm: true
    replay:
      capacity: 1_048_576
      min_size: 200_000
      importance_exponent: {start: 0.2, end: 0.2, steps: null}
    optimizer:
      learning_rate: 1e-4
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 1.953125e-5     # 0.005 / 256
    eval:
      episodes: 100
      every_steps: 250_000
      num_envs: 10
      epsilon: 0.01
      greedy_after: 31_600_000  # The first 126 evaluations.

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

  # Schulman et al. (2017), as OpenAI Baselines and CleanRL set it.
  agent=ppo:
    total_steps: 10_000_000
    env:
      num_envs: 8
    agent:
      rollout_steps: 128
      gae_lambda: 0.95
      epochs: 4
      batches: 4
      clip_range: 0.1
      value_clip: 0.1
      value_weight: 0.25  # Theirs is 0.5, on half the squared error.
      entropy_weight: 0.01
      warmup_steps: 0
    network:
      shared_hidden: true
    optimizer:
      learning_rate: 2.5e-4
      rate_factor: {start: 1.0, end: 0.0, steps: null}
      epsilon: 1e-5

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
      initializer: he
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
