# A subclass of rl.QAgent starts from Rainbow's settings. `defaults: [dqn]` would start from DQN's.
_target_: examples.extra_loss.RegularizedRainbow
penalty_weight: 0.01
