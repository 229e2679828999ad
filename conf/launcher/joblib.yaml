# @package _global_
# Several jobs at once on this machine, which share its cores and GPUs. Needs the extra `joblib`.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: 2
    batch_size: 1
