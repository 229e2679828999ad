# @package _global_
# Several jobs at once in this process, each with its own CUDA stream, as many as memory allows. It has no settings.
hydra: {}
