# @package _global_
# QR-DQN (Dabney et al., 2018), sized for a laptop: DQN with fixed quantiles. rainbow.yaml explains the keys.
defaults:
  - dqn
  - _self_
  - override /base_agent: qrdqn

agent:
  name: qrdqn
  fixed_quantiles: true
  quantiles: 32
