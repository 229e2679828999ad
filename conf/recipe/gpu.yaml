# @package _global_
# Many envs and large batches, for a card of 24 GB. Untested: not run on a GPU, nor to a score.
defaults:
  - /network/nature
  - _self_

recipe: gpu
total_steps: 50_000_000

env:
  num_envs: 1_024

optimizer:
  rate_factor: {start: 1.0, end: 1.0, steps: null}

log:
  every_steps: 100_000

eval:
  episodes: 64
  num_envs: 64
  every_steps: 5_000_000

checkpoint:
  every_steps: 5_000_000
