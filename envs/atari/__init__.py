"""A batched Atari 2600 that equals ALE bit for bit, on CUDA and on the CPU."""

from envs.atari._build import BuildError
from envs.atari._env import AtariEnv
from envs.atari._games import game_id, game_ids
from envs.atari._presets import make_env
from envs.atari._registry import register_games

__all__ = ["AtariEnv", "BuildError", "game_id", "game_ids", "make_env"]

register_games()
del register_games
