"""Load a trained policy."""

from pathlib import Path

import torch
from gymnasium.vector import VectorEnv

from envs.observations import map_obs
from rl.config.compose import apply
from rl.errors import UserError
from rl.networks.policies import Policy
from rl.runs.run_dir import RunDir
from rl.storage.spaces import Spaces
from rl.training.building import build_policy


def load_policy(run_dir: Path | str, env: VectorEnv) -> Policy:
    """Return the network that a run saved, on the device of `env`, whose spaces must be those it was trained on.

    `policy.act(obs)` gives a batch of actions, and `policy(obs)` the Q-values or logits.
    """
    directory = RunDir(run_dir)
    config = apply(directory.read_config(), {})
    # Building a network draws its first weights, which must not disturb the caller's random stream.
    spaces = Spaces.of(env)
    with torch.random.fork_rng(devices=[spaces.device] if spaces.device.type == "cuda" else []):
        policy = build_policy(config, spaces)
    try:
        policy.load_state_dict(directory.read_policy())
    except RuntimeError as error:
        shapes = map_obs(lambda leaf: leaf.shape, spaces.obs)
        raise UserError(
            f"{directory.policy} does not fit observations of shape {shapes} and "
            f"{env.single_action_space}. Make the env with the settings in {directory.config}."
        ) from error
    return policy.eval().requires_grad_(False)
