# The small network, with an input in which small moving things stand out. small.yaml explains the keys.
defaults:
  - small
  - _self_

name: motion
whiten_pixels: true
still_gain: 0.2
