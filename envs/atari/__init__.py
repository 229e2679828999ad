"""A batched Atari 2600 that equals ALE bit for bit, on CUDA and on the CPU."""

from envs.atari._env import AtariEnv
from envs.atari._gymnasium import register_games
from envs.atari._presets import make_env
from envs.atari.games.table import game_id, game_ids
from envs.native.cache import BuildError

__all__ = ["AtariEnv", "BuildError", "game_id", "game_ids", "make_env"]

register_games()
del register_games
