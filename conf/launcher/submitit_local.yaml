# @package _global_
# Submitit without a cluster, to try a sweep before Slurm gets it. Every job starts at once. Needs the extra `slurm`.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 100_000
    gpus_per_node: 0  # Submitit hides the GPUs from a job unless this asks for them.
