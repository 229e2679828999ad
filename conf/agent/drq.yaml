# @package _global_
# DrQ(epsilon) (Kostrikov et al., 2021; Agarwal et al., 2021), sized for a laptop. rainbow.yaml explains the keys.
# recipe=atari100k gives the published settings.
defaults:
  - dqn
  - _self_
  - override /base_agent: drq

agent:
  name: drq
  double: true
  dueling: true
  n_step: 10
  augment: true
