"""The conditions under which a policy is scored."""

from typing import Any

from gymnasium.vector import VectorEnv

from envs.bridge._carrying import bridge_of
from envs.bridge._single import SingleEnvs
from envs.bridge._workers import Workers
from rl.config.env_sections import GymConfig, PythonEnvConfig
from rl.config.sections import Config

# A vector env cannot be given a limit, and may have none. No Atari game is longer, even without frame skip.
VECTOR_STEP_LIMIT = 108_000


def protocol_of(config: Config, env: VectorEnv[Any, Any, Any]) -> str:
    """Return all of the env's settings and limits that change a score."""
    settings, bridge, limit = config.env, bridge_of(env), step_limit(config, env)
    own = (
        settings.protocol_with(bridge.default_limit if bridge else None)
        if isinstance(settings, GymConfig)
        else settings.protocol
    )
    return f"{own}, scored after at most {limit:,} steps" if limit else own


def step_limit(config: Config, env: VectorEnv[Any, Any, Any]) -> int | None:
    is_limited = not isinstance(config.env, GymConfig | PythonEnvConfig) or isinstance(
        bridge_of(env), SingleEnvs | Workers
    )
    return config.eval.max_episode_steps or (None if is_limited else VECTOR_STEP_LIMIT)
