"""Agents, replay and the training loop. The docs name what is public; the rest may change in any release."""

# Nothing here may import torch: the commands in `rl.cli` set up OpenMP before it loads.
