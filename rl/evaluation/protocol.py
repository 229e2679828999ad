"""Evaluate as a config asks, and say how."""

from typing import Any

from gymnasium.vector import VectorEnv

from envs.bridge._carrying import bridge_of
from envs.bridge._single import SingleEnvs
from envs.bridge._workers import Workers
from rl.config.env_sections import GymConfig, PythonEnvConfig
from rl.config.sections import Config
from rl.evaluation.play import Play
from rl.networks.acting import Policy

# A vector env cannot be given a limit, and may have none. No Atari game is longer, even without frame skip.
VECTOR_STEP_LIMIT = 108_000


def play_as_configured(config: Config, policy: Policy, env: VectorEnv[Any, Any, Any], *, steps: int = 0) -> Play:
    """Begin the evaluation of a policy that has trained for so many steps."""
    return Play(
        policy,
        env,
        episodes=config.eval.episodes,
        epsilon=config.eval.epsilon_at(steps),
        noise=config.eval.noise,
        action_masks=bool(config.agent.action_masks),
        seed=config.seed,
        clip_steps=config.eval.clip_steps,
        max_episode_steps=_step_limit(config, env),
        learner=config.learner,
    )


def protocol_of(config: Config, env: VectorEnv[Any, Any, Any]) -> str:
    """Return all of the env's settings and limits that change a score."""
    settings, bridge, limit = config.env, bridge_of(env), _step_limit(config, env)
    own = (
        settings.protocol_with(bridge.default_limit if bridge else None)
        if isinstance(settings, GymConfig)
        else settings.protocol
    )
    return f"{own}, scored after at most {limit:,} steps" if limit else own


def _step_limit(config: Config, env: VectorEnv[Any, Any, Any]) -> int | None:
    is_limited = not isinstance(config.env, GymConfig | PythonEnvConfig) or isinstance(
        bridge_of(env), SingleEnvs | Workers
    )
    return config.eval.max_episode_steps or (None if is_limited else VECTOR_STEP_LIMIT)
