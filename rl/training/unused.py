"""Warn of each setting that a user gave and that nothing in the run reads."""

import dataclasses
import logging
from collections.abc import Iterator

import torch
from torch import nn

from envs import _ids
from rl.agents.base import Agent
from rl.agents.pqn import PQNAgent
from rl.agents.q import QAgent
from rl.agents.updater import Updater
from rl.config.env_sections import AtariConfig, CartPoleConfig
from rl.config.identity import is_within
from rl.config.schema import flatten
from rl.config.sections import Config
from rl.networks.encoders import Encoder, FittedTrunk
from rl.networks.noise import NoisyLinear
from rl.storage.replay import Replay

# Keys or sections, with a space between them, and why they have no effect.
Reasons = Iterator[tuple[str, str]]

_log = logging.getLogger(__name__)


def warn_of_unused(config: Config, agent: Agent) -> None:
    _warn(
        config, [*_of_parts(config, agent), *_of_network(config, agent), *_of_q_agent(agent), *_of_env(config, agent)]
    )
    if isinstance(config.env, AtariConfig) and "env.game" in config.given and "env.repeat_prob" not in config.typed:
        advice = _ids.stickiness_advice(config.env.game, "env.repeat_prob")
        if advice and config.env.repeat_prob:
            _log.warning(advice)


def warn_after_first_update(config: Config, replays: list[Replay], *, has_lives: bool) -> None:
    if config.agent.terminal_on_life_loss and not has_lives:
        _warn(config, [("agent.terminal_on_life_loss", "the env gives no life_lost. Try an EpisodicLifeEnv wrapper")])
    if config.replay is None or not replays:
        return
    if not any(replay.has_priorities for replay in replays):
        keys = "replay.priority_exponent replay.importance_exponent"
        if config.replay.prioritized:
            _warn(config, [(f"replay.prioritized {keys}", "the agent does not call replay.update_priorities")])
        else:
            _warn(config, [(keys, "replay.prioritized is false")])
        return
    if not config.replay.prioritized:
        _warn(config, [("replay.prioritized", "the agent calls replay.update_priorities anyway")])
    if not any(replay.had_importance_exponent for replay in replays):
        _warn(config, [("replay.importance_exponent", "the agent does not pass it to replay.sample")])


def _warn(config: Config, reasons: list[tuple[str, str]]) -> None:
    values = flatten(dataclasses.asdict(config)) if config.given and reasons else {}
    for key in sorted(config.given & values.keys()):
        if reason := next((why for keys, why in reasons if is_within(key, tuple(keys.split()))), None):
            _log.warning("%s=%s has no effect: %s.", key, values[key], reason)


def _of_parts(config: Config, agent: Agent) -> Reasons:
    if not agent.named_parts(Replay):
        yield "replay checkpoint.replay", "this agent has no replay"
    if not agent.named_parts(Updater):
        yield "optimizer", "the agent does not call context.make_updater"
    if config.optimizer.name != "adamw":
        yield "optimizer.weight_decay", "optimizer.name is not adamw"
    if not any(isinstance(module, NoisyLinear) for module in agent.policy.modules()):
        yield "eval.noise", "the network has no noisy layers"
    if not agent.context.spaces.masked and config.agent.action_masks:
        yield "agent.action_masks", "the env gives no masks"
    if type(agent) in (QAgent, PQNAgent) and not config.agent.arguments["augment"]:
        yield "agent.augment_shift agent.augment_intensity", "agent.augment is false"
    if not agent.context.accelerated:
        yield "learner.compile learner.bf16", "the agent does not call context.accelerate"
    if agent.context.device.type == "cpu" and config.learner.tf32:
        yield "learner.tf32", "it is for CUDA"
    if not config.eval.episodes:
        yield " ".join(f"eval.{name}" for name in vars(config.eval) if name != "episodes"), "eval.episodes is 0"


def _of_network(config: Config, agent: Agent) -> Reasons:
    modules = [inner for module in agent.named_parts(nn.Module).values() for inner in module.modules()]
    trunks = [module.trunk for module in modules if isinstance(module, Encoder)]
    for_pictures = "network.convolutions network.impala_channels network.hadamax_blocks"
    for_pictures += " network.spectral_norm network.still_gain"
    if not config.network.recurrent:
        yield "network.recurrent_units", "network.recurrent is null"
    if not trunks:
        yield "network", "the agent uses none of our networks"
    elif not isinstance(trunks[0], FittedTrunk):
        yield f"{for_pictures} network.vector_units network.normalize_input", "network.encoder takes its place"
    else:
        if not trunks[0].pictures:
            yield for_pictures, "the observation has no image"
        if config.network.vector_units and not trunks[0].vectors:
            yield "network.vector_units", "the observation has no vector"
        for name in ("impala_channels", "hadamax_blocks"):
            if getattr(config.network, name) and config.network.convolutions:
                yield "network.convolutions", f"network.{name} takes its place"
        if (agent.context.spaces.frame_stack or 1) == 1:
            yield "network.still_gain", "it needs an env.frame_stack of 2 or more"


def _of_q_agent(agent: Agent) -> Reasons:
    if type(agent) is not QAgent:  # A subclass may read any of them.
        return
    own = agent.settings
    if not own.noisy:
        yield "agent.noise_scale agent.epsilon_with_noise", "agent.noisy is false"
    elif not own.epsilon_with_noise:
        yield "agent.epsilon agent.epsilon_until", "agent.noisy is true and agent.epsilon_with_noise false"
    for_atoms = "agent.atoms agent.value_min agent.value_max" + " agent.distributional" * own.distributional
    if own.fixed_quantiles:
        yield for_atoms + " agent.iqn" * own.iqn, "agent.fixed_quantiles is true"
    elif own.iqn:
        yield for_atoms, "agent.iqn is true"
    else:
        yield "agent.quantiles", "agent.iqn is false, and so is agent.fixed_quantiles"
    if not own.distributional:
        yield "agent.atoms agent.value_min agent.value_max", "agent.distributional is false"
    if not own.munchausen:
        names = ("scale", "temperature", "floor", "online")
        yield " ".join(f"agent.munchausen_{name}" for name in names), "agent.munchausen is false"


def _of_env(config: Config, agent: Agent) -> Reasons:
    env = config.env
    if isinstance(env, CartPoleConfig) and config.eval.clip_steps:
        yield "eval.clip_steps", "env=cartpole draws nothing"
    if isinstance(env, AtariConfig):
        if env.color_mode == "ram":
            yield "env.rescale", "the observation is RAM"
        if (torch.device(env.device) if env.device not in (None, "auto") else agent.context.device).type == "cpu":
            yield "env.consoles_per_warp", "it is for CUDA"
