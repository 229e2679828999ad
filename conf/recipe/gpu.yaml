# Many envs and large batches, for a card of 24 GB. Untested: not run on a GPU, nor to a score.
defaults: [/network/nature]

recipe: gpu
total_steps: 50_000_000

env:
  num_envs: 1_024

optimizer:
  rate_factor: {start: 1.0, end: 1.0, steps: null}

log:
  every_steps: 100_000

eval:
  episodes: 64
  num_envs: 64
  every_steps: 5_000_000

checkpoint:
  every_steps: 5_000_000

when:
  agent=rainbow,dqn,btr,qrdqn,drq:
    agent:
      discount: 0.99
      batch_size: 1_024
      samples_per_insert: 4.0
      target_period_updates: 200
      n_step: 3
      epsilon: {start: 1.0, end: 0.01, steps: 1_000_000}
    replay:
      capacity: 2_000_000  # 14.2 GB of Atari frames.
      min_size: 200_000
    optimizer:
      learning_rate: 2.5e-4
      epsilon: 5e-6

  agent=dqn,qrdqn:
    agent:
      n_step: 1

  agent=btr:
    agent:
      discount: 0.997
      batch_size: 512
    network:
      name: impala
      convolutions: null
      impala_channels: [32, 64, 64]
      spectral_norm: true
    replay:
      capacity: 1_048_576  # Less, to leave room for the network's activations.
    optimizer:
      learning_rate: 1.5e-4

  # The batching of Dalton et al. (2020): after every step, an update on the last 20 steps of 60 envs. 1 sample per insert.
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

  # Batches of 1,024, and 2 samples per insert.
  agent=pqn:
    agent:
      rollout_steps: 16
      epochs: 2
      batches: 16
      epsilon: {start: 1.0, end: 0.001, steps: 5_000_000}
      warmup_steps: 0
    network:
      layer_norm: true
      shared_hidden: true
    optimizer:
      learning_rate: 5e-4

  # Batches of 2,048, and 3 samples per insert.
  agent=ppo:
    agent:
      rollout_steps: 32
      batches: 16
      clip_range: 0.1
      warmup_steps: 0
    network:
      shared_hidden: true
    optimizer:
      learning_rate: 5e-4

  env=atari:
    env:
      warmup_steps: 200  # Or a thousand envs would show the same moment of a game.
