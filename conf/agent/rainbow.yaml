# @package _global_
# Rainbow (Hessel et al., 2018) with Munchausen targets, sized for a laptop. recipe=paper gives the published settings.
# These were tuned on Atari. Other envs, recipes and agents start from the changes in base/general_rainbow.yaml.
defaults:
  - /network/motion
  - _self_
  - optional /agent/base@_global_: ${base_tuning}_rainbow
  - override /base_agent: rainbow

total_steps: 1_500_000

agent:
  name: rainbow
  _target_: rl.QAgent
  discount: 0.98
  clip_rewards: true            # To [-1, 1], for learning only. Logged scores are raw.
  reward_scale: 1.0             # Multiplies rewards after clipping, likewise. null: fitted to the returns.
  terminal_on_life_loss: true   # A lost life ends the return, though not the episode.
  batch_size: 128
  samples_per_insert: 4.0       # Transitions learned from per transition collected. Sets the number of updates.
  target_period_updates: 16     # Updates between copies to the target network.
  target_tau: 1.0               # Less makes each a soft update: the target moves this share of the way.
  double: false                 # The online network chooses the action that the target network values.
  dueling: true                 # Separate streams for the state's value and the actions' advantages.
  n_step: 3                     # Rewards summed before bootstrapping. 1 is off.
  noisy: true                   # Learned noise in the output streams, drawn for each env.
  noise_scale: 0.1              # Sigma 0 of the noisy layers.
  distributional: true          # C51, with the atoms below. false: one value per action, with the Huber loss.
  atoms: 51
  value_min: null               # The support's ends. null: -10 and 10 at first, doubled whenever targets pass them.
  value_max: null
  iqn: false                    # Implicit quantiles, in place of either of those.
  fixed_quantiles: false        # Those of QR-DQN, in place of any of those.
  quantiles: 8                  # How many are fixed, or are sampled for each pass of IQN.
  munchausen: true              # Add the scaled log-policy to the reward, and bootstrap from the soft policy.
  munchausen_scale: 0.9
  munchausen_temperature: 0.005  # The paper's 0.03 exceeds the gaps between Pong's actions, and slows it.
  munchausen_floor: -1.0        # Of the temperature times the log-policy.
  munchausen_online: false      # Take that log-policy from the online network, not the target.
  epsilon: {start: 1.0, end: 0.01, steps: 50_000}  # The share of random actions.
  epsilon_with_noise: true      # false: epsilon applies only if noisy is off.
  epsilon_until: null           # The share of the run after which epsilon is 0.
  augment: false                # DrQ's random changes to the images that it learns from.
  augment_shift: 4              # By up to this many pixels. null: 4, or 0 for a grid of up to 16x16.
  augment_intensity: 0.05       # The deviation of a factor on their brightness.

replay:
  capacity: 262_144             # Transitions over all envs. An 84x84 frame makes each about 7.1 kB.
  min_size: 9_600               # Transitions before learning starts.
  prioritized: true
  priority_exponent: 0.35       # Alpha: a priority is the KL divergence, or the absolute TD error, to this power.
  importance_exponent: {start: 0.5, end: 0.5, steps: null}  # Beta.
  sequence_length: 16           # With network.recurrent, a batch is sequences of this many transitions.
  burn_in: 8                    # Steps before each, which only refresh its stored recurrent state.
  sequence_period: null         # Steps from one sequence's start to the next's. null: half the length.

network:
  layer_norm: hidden

optimizer:
  name: adamw
  weight_decay: 0.1
  learning_rate: 1e-3
  rate_factor: {start: 1.0, end: 0.2, steps: 1_000_000}
  epsilon: 1e-5                 # The papers' 1.5e-4 exceeds most of this network's gradients, and so damps them.

eval:
  epsilon: 0.001                # A greedy policy may never serve the ball.
