# The Atari-100k protocol, with the published settings of agent=rainbow and agent=drq. Untested with other agents.
recipe: atari100k
total_steps: 100_000

agent:
  terminal_on_life_loss: true

eval:
  episodes: 100
  every_steps: 0
  epsilon: 0.001

checkpoint:
  every_steps: 20_000

when:
  # Data-efficient Rainbow (van Hasselt et al., 2019), as Kai Arulkumaran's reimplementation sets it.
  agent=rainbow:
    env:
      num_envs: 1
    agent:
      discount: 0.99
      batch_size: 32
      samples_per_insert: 32.0  # One update a step.
      target_period_updates: 2_000
      n_step: 20
      noise_scale: 0.1
      epsilon_with_noise: false
    network:
      name: data_efficient
      normalize_input: false
      still_gain: 1.0
      convolutions:
        - {channels: 32, kernel: 5, stride: 5, padding: 0}
        - {channels: 64, kernel: 5, stride: 5, padding: 0}
      hidden_units: 256
      shared_hidden: false
    replay:
      capacity: 101_000         # Everything.
      min_size: 1_600
      priority_exponent: 0.5
      importance_exponent: {start: 0.4, end: 1.0, steps: null}
    optimizer:
      learning_rate: 1e-4
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 1.5e-4

  # DrQ(epsilon) (Agarwal et al., 2021), with Dopamine's settings. docs/recipes.md lists what differs.
  agent=drq:
    env:
      num_envs: 1
    agent:
      discount: 0.99
      batch_size: 32
      samples_per_insert: 32.0  # One update a step.
      target_period_updates: 1
      double: false             # The target is the online network, so this changes nothing and saves a pass.
      n_step: 10
      epsilon: {start: 1.0, end: 0.01, steps: 6_600}
    network:
      name: nature
      normalize_input: false
      still_gain: 1.0
      convolutions:
        - {channels: 32, kernel: 8, stride: 4, padding: 0}
        - {channels: 64, kernel: 4, stride: 2, padding: 0}
        - {channels: 64, kernel: 3, stride: 1, padding: 0}
      initializer: xavier
      hidden_units: 512
      shared_hidden: true
    replay:
      capacity: 101_000         # Everything.
      min_size: 1_600
    optimizer:
      learning_rate: 1e-4
      rate_factor: {start: 1.0, end: 1.0, steps: null}
      epsilon: 1.5e-4
      max_grad_norm: null

  env=atari:
    env:
      repeat_prob: 0.0
