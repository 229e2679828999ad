# @package _global_
# The agent's own settings, which suit a laptop.
recipe: null
