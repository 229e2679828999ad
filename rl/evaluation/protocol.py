"""The conditions under which a policy is scored."""

from gymnasium.vector import VectorEnv

from envs.bridge._carrying import bridge_of
from envs.bridge._single import SingleEnvs
from envs.bridge._workers import Workers
from rl.config.env_sections import GymConfig, PythonEnvConfig
from rl.config.sections import Config

# A vector env cannot be given a limit, and may have none. No Atari game is longer, even without frame skip.
VECTOR_STEP_LIMIT = 108_000


def protocol_of(config: Config, env: VectorEnv) -> str:
    """Return all of the env's settings and limits that change a score."""
    if isinstance(config.env, GymConfig) and (bridge := bridge_of(env)):
        text = config.env.protocol_with(bridge.default_limit)
    else:
        text = config.env.protocol
    return f"{text}, scored after at most {limit:,} steps" if (limit := step_limit(config, env)) else text


def step_limit(config: Config, env: VectorEnv) -> int | None:
    """Return the step at which an evaluation gives up on an episode, if the env may have no limit of its own."""
    is_foreign = isinstance(config.env, GymConfig | PythonEnvConfig)
    may_be_endless = is_foreign and not isinstance(bridge_of(env), SingleEnvs | Workers)
    return config.eval.max_episode_steps or (VECTOR_STEP_LIMIT if may_be_endless else None)
