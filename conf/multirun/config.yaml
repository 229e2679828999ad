# What Hydra reads for `-m`. Each job composes its own settings.
defaults:
  - sweep: null     # A list of games.
  - launcher: null  # null: one job after another, in this process.
  - override hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  job:
    name: resident-rl
    chdir: false
  sweep:
    subdir: .  # Each job makes its own run directory, named after its settings.
