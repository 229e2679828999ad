format: 1
recipe: null
seed: 0
device: cpu
threads: 1
total_steps: 80
run_dir: null
resume: null
env:
  name: cartpole
  num_envs: 4
  max_episode_steps: 500
  device: null
agent:
  discount: 0.99
  clip_rewards: true
  reward_scale: 1.0
  terminal_on_life_loss: false
  name: rainbow
  batch_size: 8
  samples_per_insert: 1.0
  target_period_updates: 25
  double: true
  dueling: true
  n_step: 3
  noisy: true
  noise_scale: 0.1
  distributional: true
  atoms: 3
  value_min: 0.0
  value_max: 100.0
  iqn: false
  quantiles: 8
  munchausen: false
  munchausen_scale: 0.9
  munchausen_temperature: 0.03
  munchausen_floor: -1.0
  epsilon:
    start: 1.0
    end: 0.05
    steps: 10000
  epsilon_with_noise: true
network:
  name: small
  normalize_input: true
  still_gain: 1.0
  convolutions:
  - channels: 32
    kernel: 6
    stride: 6
    padding: 0
  - channels: 32
    kernel: 3
    stride: 2
    padding: 1
  impala_channels: []
  spectral_norm: false
  layer_norm: false
  vector_units: []
  hidden_units: 4
  shared_hidden: true
  encoder: {}
optimizer:
  name: adam
  learning_rate: 0.003
  rate_factor:
    start: 1.0
    end: 0.05
    steps: 80000
  epsilon: 0.00015
  square_decay: 0.999
  max_grad_norm: 10.0
replay:
  capacity: 64
  min_size: 32
  prioritized: true
  priority_exponent: 0.5
  importance_exponent:
    start: 0.5
    end: 0.5
    steps: null
learner:
  cuda_graph: true
  compile: false
  tf32: false
  bf16: false
distributed:
  timeout_seconds: 600.0
log:
  every_steps: 2000
eval:
  episodes: 0
  every_steps: 100000
  num_envs: 16
  epsilon: 0.0
  clip_steps: 450
checkpoint:
  every_steps: 100000
  keep: 2
  replay: true
