# @package _global_
# A Slurm job array, through Submitit. Needs the extra `slurm`. Add hydra.launcher.partition=NAME.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    gpus_per_node: 1
    cpus_per_task: 4
    mem_gb: 16
    timeout_min: 720
    signal_delay_s: 300   # The time that a job has to save before its limit.
    max_num_timeout: 100  # How often a job that reaches its limit is requeued, to resume.
