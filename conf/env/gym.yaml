# Any Gymnasium env with discrete actions. Give an id or a factory.
env:
  name: gym
  num_envs: 8
  id: null                 # Such as CartPole-v1, or module:Id to import the module first.
  factory: null            # A class or function that returns an env, as module.Name.
  kwargs: {}               # For either: env.kwargs.size=8.
  wrappers: []             # Each is a module.Name, or {_target_: module.Name, argument: value}.
  vectorization: sync      # sync: in this process. async: in subprocesses. vector: the env's own vector class.
  max_episode_steps: null  # null: the env's TimeLimit, or 27,000 if it has none. Not for a vector env.
  transforms: []           # On the device, each with any of key, squeeze, permute, resize, mean and std.
  frame_stack: null        # Observations stacked, after the transforms.
  device: null             # Where transforms and a native env run. null: with the learner.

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

when:
  agent=rainbow,btr:
    total_steps: 100_000
    agent:
      discount: 0.99
      samples_per_insert: 8.0
      target_period_updates: 50
      n_step: 3
      value_min: -100.0  # Room for a reward of -1 to 1 on every step. Scale larger rewards with agent.reward_scale.
      value_max: 100.0
      epsilon: {start: 1.0, end: 0.02, steps: 8_000}
    replay:
      capacity: 50_000
      min_size: 1_000
      priority_exponent: 0.5
    optimizer:
      learning_rate: 1e-3
      rate_factor: {start: 1.0, end: 0.1, steps: 100_000}

  agent=btr:
    replay:
      priority_exponent: 0.2
    network:
      normalize_input: true
      impala_channels: []
      spectral_norm: false

  agent=dqn,qrdqn,drq:
    total_steps: 60_000
    agent:
      discount: 0.98
      reward_scale: 0.05  # The Huber loss would otherwise play down the rare large errors at an episode's end.
      batch_size: 128
      samples_per_insert: 16.0
      target_period_updates: 20
      epsilon: {start: 1.0, end: 0.02, steps: 20_000}
    replay:
      capacity: 50_000
      min_size: 1_000
    eval:
      epsilon: 0.02  # A purely greedy policy can stall in a state that training's random actions always left.
    optimizer:
      learning_rate: 2e-3
      rate_factor: {start: 1.0, end: 0.05, steps: 60_000}

  agent=a2c:
    total_steps: 500_000
    agent:
      reward_scale: 0.1  # Keeps the critic's loss from drowning the actor's in their shared layers.
      rollout_steps: 8
      entropy_weight: 0.001
      warmup_steps: 1_000
    network:
      shared_hidden: false
    optimizer:
      learning_rate: 1e-3

  agent=ppo:
    total_steps: 300_000
    agent:
      reward_scale: 0.1
      rollout_steps: 64
      epochs: 4
      batches: 2
      entropy_weight: 0.005
      warmup_steps: 1_000
    network:
      shared_hidden: false
    optimizer:
      learning_rate: 1e-3
      rate_factor: {start: 1.0, end: 0.1, steps: 300_000}

  agent=pqn:
    total_steps: 300_000
    agent:
      rollout_steps: 16
      epochs: 4
      batches: 2
      epsilon: {start: 1.0, end: 0.02, steps: 8_000}
      warmup_steps: 1_000
    optimizer:
      learning_rate: 1e-3
      rate_factor: {start: 1.0, end: 0.1, steps: 300_000}
