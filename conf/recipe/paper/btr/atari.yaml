# @package _global_
# Unlike the older papers, this one has sticky actions.
env:
  repeat_prob: 0.25
