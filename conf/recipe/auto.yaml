# @package _global_
# No recipe was named. The training command then takes gpu for Atari on CUDA, and otherwise none.
recipe: null
