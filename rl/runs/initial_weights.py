"""`init_from`: start from another run's weights."""

import logging
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from envs.bridge._carrying import write_wrappers
from envs.observations import image_axes, leaves
from rl.agents.base import Agent
from rl.agents.q import QAgent
from rl.config.sections import NetworkConfig
from rl.errors import UserError
from rl.networks.rewards import RewardScale
from rl.networks.scaling import BoxScaler
from rl.networks.values import CategoricalValue
from rl.runs.run_dir import RunDir
from rl.storage.spaces import Spaces
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


def start_from(source: RunDir, trainer: Trainer) -> None:
    """Load into the policy each layer of `source` that has the same name and shapes, and sync the agent's targets."""
    try:
        settings, weights, record = source.read_config(), source.read_policy(), source.read_env()
    except UserError as error:
        raise UserError(f"init_from: {error}") from error
    policy = trainer.policy
    is_same_task = _task_of(settings) == _task_of(trainer.config.as_dict())
    scalers = {name for name, module in policy.named_modules() if isinstance(module, BoxScaler)}
    ranges = {name for name, module in policy.named_modules() if isinstance(module, RewardScale | CategoricalValue)}
    ours, theirs = _layers(policy.state_dict()), _layers(weights)
    fitting = {name for name in ours if _shapes(ours[name]) == _shapes(theirs.get(name, {}))}
    measured = scalers | ranges
    if not fitting - measured:
        raise UserError(f"init_from={source.path}: none of its layers fits this network. Give it the same network.*.")
    _require_same_meaning(source, settings["network"], trainer.config.network, trainer.collector.spaces)
    # Another game has another background, which the warm-up is about to measure.
    measures_anew = trainer.config.network.normalize_input and not (is_same_task and scalers <= fitting)
    taken = fitting - scalers if measures_anew else fitting
    if not is_same_task:
        taken = taken - {"reward_scale"}
    copies = _copies_of_policy(trainer.agent)
    policy.load_state_dict({key: value for name in taken for key, value in theirs[name].items()}, strict=False)
    trainer.agent.sync_targets()
    if stale := [name for name, (copy, original) in copies.items() if not torch.equal(copy, original)]:
        raise UserError(
            f"init_from would leave {stale[0]}, a copy of the policy's, with random weights. Give "
            f"{type(trainer.agent).__qualname__} a method sync_targets(self) that loads the policy's state into it."
        )
    trainer.measures_input = measures_anew
    if record and is_same_task and record["spaces"] == trainer.collector.spaces.outline:
        write_wrappers(trainer.env, record["wrappers"], frozen=False)

    if not trainer.ranks.leads:
        return
    counts = len(fitting - measured), len(ours.keys() - measured)
    scaling = ". The input's scale is measured anew" if measures_anew else ""
    _log.info("Starting from the weights of %s: %d of %d layers fit%s", source.path, *counts, scaling)
    if misfits := [
        f"{name} ({_misfit(ours[name], theirs.get(name))})" for name in ours if name not in fitting | measured
    ]:
        _log.warning("These layers do not fit, and start fresh: %s.", ", ".join(misfits))
    if unused := [name for name in theirs if name not in ours.keys() | ranges]:
        _log.warning("These layers of %s have no place here: %s.", source.path, ", ".join(unused))


def _require_same_meaning(source: RunDir, then: dict[str, Any], now: NetworkConfig, spaces: Spaces) -> None:
    """Refuse network settings under which the same weights would compute something else."""
    pairs: dict[str, tuple[Any, Any]] = {"activation": (then["activation"], now.activation)}
    if not now.encoder:
        if not then["normalize_input"]:  # A measured scale comes along with the weights.
            pairs["normalize_input"] = False, bool(now.normalize_input)
        has_images = any(image_axes(leaf.shape, stacked=True) for leaf in leaves(spaces.obs).values())
        if has_images and (spaces.frame_stack or 1) > 1:
            pairs["still_gain"] = then["still_gain"], now.still_gain
    if wanted := [f"network.{key}={str(old).lower()}" for key, (old, new) in pairs.items() if old != new]:
        raise UserError(
            f"init_from={source.path}: its weights would compute something else here. Give {' '.join(wanted)}"
        )


def _task_of(settings: dict[str, Any]) -> list[Any]:
    return [settings["env"].get(key) for key in ("name", "game", "id", "factory", "task")]


def _layers(weights: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    layers: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in weights.items():
        owner = key.rpartition(".")[0]
        layers[owner.partition(".parametrizations.")[0]][key] = tensor
    return dict(layers)


def _shapes(layer: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in layer.items()}


def _misfit(ours: dict[str, Tensor], theirs: dict[str, Tensor] | None) -> str:
    if theirs is None or ours.keys() != theirs.keys():
        return "absent there" if theirs is None else "of another kind there"
    key = next(key for key in ours if ours[key].shape != theirs[key].shape)
    return f"{list(theirs[key].shape)} there, {list(ours[key].shape)} here"


def _copies_of_policy(agent: Agent) -> dict[str, tuple[Tensor, Tensor]]:
    """Return by name each weight that is a copy of one of a new policy's random ones, with that original.

    It serves only to refuse an agent that forgets a target. One with a `sync_targets` of its own is trusted.
    """
    if type(agent).sync_targets not in (Agent.sync_targets, QAgent.sync_targets):
        return {}
    originals = [each for each in agent.policy.parameters() if each.min() < each.max()]
    return {
        name: (copy, original)
        for prefix, module in agent.named_parts(nn.Module).items()
        for name, copy in module.named_parameters(prefix)
        for original in originals
        if copy is not original and torch.equal(copy, original)
    }
