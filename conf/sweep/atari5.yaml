# @package _global_
# The five games of Aitchison et al. (2022), chosen to predict the median of the 57.
hydra:
  sweeper:
    params:
      ++env.game: >-
        battle_zone, double_dunk, name_this_game, phoenix, qbert
