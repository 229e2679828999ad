"""Loads a trained policy."""

import logging
from pathlib import Path

from gymnasium.vector import VectorEnv

from envs.bridge._carrying import bridge_of, write_wrappers
from envs.observations import map_obs
from rl.config.sections import Config
from rl.config.stored import load_stored
from rl.device.seeds import generators_seeded
from rl.errors import UserError
from rl.networks.acting import Policy
from rl.runs.run_dir import RunDir
from rl.storage.spaces import Spaces
from rl.training.building import build_policy, has_head_per_choice

_log = logging.getLogger(__name__)


def load_policy(run_dir: Path | str, env: VectorEnv, *, trust_code: bool = False) -> Policy:
    """Return the network that a run saved, on the device of `env`, whose spaces must be those it was trained on.

    `policy.act(obs)` gives a batch of actions, and `policy(obs)` the Q-values or logits. Wrappers that keep statistics,
    such as `NormalizeObservation`, get those of training and are frozen.
    See `Policy.act` for action masks, and `Policy.forget` for a recurrent network.

    trust_code: open a run that names code, such as an agent's class, even though this user did not write it.
    """
    directory = RunDir(run_dir)
    return policy_of(directory, load_stored(directory.path, {"trust_code": trust_code}), env)


def policy_of(directory: RunDir, config: Config, env: VectorEnv) -> Policy:
    """Return the policy of a run whose config is already loaded."""
    spaces, record = Spaces.of(env), directory.read_env()
    remedy = f"Make the env with the spaces that the settings in {directory.config} give."
    if record and record["spaces"] != spaces.outline:
        raise UserError(
            f"{directory.policy} was trained on {record['spaces']}, and does not fit {spaces.outline}. {remedy}"
        )
    masked = bool(record and record.get("masked")) and config.agent.action_masks
    spaces = spaces.with_heads(has_head_per_choice(config))._replace(masked=masked)
    # Building a network draws its first weights, which must not disturb the caller's random stream.
    with generators_seeded(config.seed, spaces.device):
        policy = build_policy(config, spaces)
    try:
        policy.load_state_dict(directory.read_policy())
    except RuntimeError as error:
        given = f"observations of shape {map_obs(lambda leaf: leaf.shape, spaces.obs)} and {env.single_action_space}"
        raise UserError(f"{directory.policy} does not fit {given}. {remedy}") from error
    if record:
        write_wrappers(env, record["wrappers"], frozen=True)
        if record["wrappers"] and not bridge_of(env):
            _log.warning("The env's wrappers learned in training. To pass that on, make the env with from_gymnasium.")
    elif "NormalizeObservation" in str(getattr(config.env, "wrappers", "")):
        _log.warning("This run is too old to have kept the statistics of NormalizeObservation, so they start afresh.")
    return policy.eval().requires_grad_(False)
