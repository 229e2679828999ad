# A quick run on a GPU: the laptop's small networks, with more envs and larger batches. Rainbow's were tuned on Pong.
# A replay shrinks if the free memory is too small for it.
recipe: card

env:
  num_envs: 128

log:
  every_steps: 20_000

eval:
  episodes: 32
  num_envs: 32
  every_steps: 200_000

checkpoint:
  every_steps: 1_000_000

when:
  agent=rainbow,dqn,btr,qrdqn,drq:
    total_steps: 2_000_000
    agent:
      batch_size: 512
      target_period_updates: 16
    replay:
      min_size: 20_000

  agent=rainbow:
    agent:
      epsilon: {start: 1.0, end: 0.01, steps: 80_000}
    optimizer:
      learning_rate: 1.5e-3
      rate_factor: {start: 1.0, end: 0.1, steps: 1_600_000}

  agent=dqn,qrdqn,drq:
    agent:
      epsilon: {start: 1.0, end: 0.01, steps: 200_000}
    optimizer:
      learning_rate: 7e-4

  # The batches of its paper.
  agent=btr:
    env:
      num_envs: 64
    agent:
      batch_size: 256
      target_period_updates: 500
    optimizer:
      epsilon: 1.953125e-5

  # The batching of Dalton et al. (2020), at the rate with which a fork of CuLE reports +18 on Pong.
  agent=a2c:
    total_steps: 20_000_000
    env:
      num_envs: 1_200
    agent:
      rollout_steps: 20
      groups: 20
      vtrace: true
      gae_lambda: 1.0
      warmup_steps: 24_000
    optimizer:
      learning_rate: 1.5e-3

  agent=pqn:
    total_steps: 10_000_000
    agent:
      batches: 16
      epsilon: {start: 1.0, end: 0.001, steps: 1_000_000}
    optimizer:
      learning_rate: 5e-4

  agent=ppo:
    total_steps: 10_000_000
    agent:
      rollout_steps: 32
    optimizer:
      learning_rate: 1e-3
      rate_factor: {start: 1.0, end: 0.1, steps: 10_000_000}

  agent=a2c,pqn,ppo:
    eval:
      every_steps: 2_000_000
    checkpoint:
      every_steps: 2_000_000

  agent=a2c env=atari:
    env:
      warmup_steps: 200  # Or a thousand envs would show the same moment of a game.
