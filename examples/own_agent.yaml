# The class, and any of its settings. Beside a copy of own_agent.py in another folder, it is own_agent.MellowAgent.
_target_: examples.own_agent.MellowAgent
reward_scale: 0.1

# Any other setting, as in a config= file. These suit CartPole. For Atari, remove vector_units.
total_steps: 60_000
network:
  normalize_input: true
  vector_units: [128]
  hidden_units: 128
optimizer:
  learning_rate: 3e-3
  rate_factor: {start: 1.0, end: 0.05, steps: 60_000}
