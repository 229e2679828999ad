"""The ids in Gymnasium's registry."""

import gymnasium

from envs.atari.games.table import game_ids


def register_games() -> None:
    """Register `Resident/SpaceInvaders-v0` and so on, for `gymnasium.make` and `gymnasium.make_vec`."""
    for game in game_ids():
        name = game.title().replace("_", "")
        gymnasium.register(
            f"Resident/{name}-v0",
            entry_point="envs.atari._single:SingleAtariEnv",
            vector_entry_point="envs.atari._vector:make_vector",
            kwargs={"game": game},
        )
