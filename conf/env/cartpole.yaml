env:
  name: cartpole
  num_envs: 16
  max_episode_steps: 500
  device: null  # Where the env runs. null: with the learner.

# What each agent changes for this env.
when:
  agent=rainbow:
    total_steps: 80_000
    agent:
      discount: 0.99
      target_period_updates: 25
      n_step: 10
      value_min: 0.0
      value_max: 100.0  # A reward of 1 for ever, at a discount of 0.99.
      epsilon: {start: 1.0, end: 0.05, steps: 10_000}
    replay:
      capacity: 100_000
      min_size: 2_000
      priority_exponent: 0.5
    network:
      vector_units: [128]
      hidden_units: 128
    optimizer:
      learning_rate: 3e-3
      rate_factor: {start: 1.0, end: 0.05, steps: 80_000}
      epsilon: 1.5e-4
    eval:
      epsilon: 0.0

  agent=dqn,qrdqn,drq:
    total_steps: 224_000
    agent:
      discount: 0.98
      reward_scale: 0.02  # Values then stay below 1, within reach of a new network.
      batch_size: 128
      samples_per_insert: 8.0
      target_period_updates: 20
      epsilon: {start: 1.0, end: 0.05, steps: 20_000}
    replay:
      capacity: 20_000
      min_size: 2_000
    network:
      vector_units: [128]
      hidden_units: 128
    optimizer:
      learning_rate: 3e-3
      rate_factor: {start: 1.0, end: 0.03, steps: 128_000}
    eval:
      epsilon: 0.0

  agent=drq:
    agent:
      augment: false  # There is no picture.

  agent=btr:
    total_steps: 80_000
    agent:
      discount: 0.99
      reward_scale: 0.1
      target_period_updates: 25
      n_step: 10
      epsilon: {start: 1.0, end: 0.05, steps: 10_000}
    replay:
      capacity: 100_000
      min_size: 2_000
    network:
      normalize_input: true
      vector_units: [64]
      hidden_units: 64
    optimizer:
      learning_rate: 3e-3
      rate_factor: {start: 1.0, end: 0.05, steps: 80_000}
    eval:
      epsilon: 0.0

  agent=a2c:
    total_steps: 800_000
    env:
      num_envs: 32
    agent:
      reward_scale: 0.01  # Values then stay below 1, within reach of a new critic.
      rollout_steps: 32
      gae_lambda: 1.0
      entropy_weight: 0.01
      normalize_advantages: true
      warmup_steps: 0
    network:
      normalize_input: false
      vector_units: []
      hidden_units: 128
      shared_hidden: false
    optimizer:
      learning_rate: 3e-3
      rate_factor: {start: 1.0, end: 0.05, steps: 800_000}
      max_grad_norm: null

  agent=ppo:
    total_steps: 200_000
    agent:
      reward_scale: 0.02
      rollout_steps: 32
      epochs: 8
      batches: 2
      entropy_weight: 0.0
      warmup_steps: 0
    network:
      name: small
      still_gain: 1.0
      normalize_input: false
      vector_units: []
      hidden_units: 128
      shared_hidden: false
    optimizer:
      learning_rate: 2e-3
      rate_factor: {start: 1.0, end: 0.05, steps: 200_000}

  agent=pqn:
    total_steps: 400_000
    env:
      num_envs: 32
    agent:
      reward_scale: 0.1
      rollout_steps: 64
      q_lambda: 0.95
      epochs: 4
      batches: 16
      epsilon: {start: 1.0, end: 0.1, steps: 80_000}
      warmup_steps: 2_000
    network:
      vector_units: [128]
      hidden_units: 128
    optimizer:
      learning_rate: 5e-4
      rate_factor: {start: 1.0, end: 0.02, steps: 400_000}
