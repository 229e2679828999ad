"""Loads a trained policy."""

import dataclasses
import logging
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from envs.actions import Choices
from envs.bridge import from_gymnasium
from envs.bridge._carrying import bridge_of, write_wrappers
from envs.bridge._wrapper_facts import observation_space_of, wrapper_facts
from envs.bridge.worker.layers import layers
from envs.observations import leaves, map_obs
from envs.protocol import DeviceEnv
from rl.config.env_sections import AtariConfig, GymConfig, PythonEnvConfig
from rl.config.sections import Config
from rl.config.stored import load_stored
from rl.device.seeds import generators_seeded
from rl.errors import UserError
from rl.networks.acting import Policy
from rl.runs.run_dir import RunDir
from rl.runs.wiring import make_env
from rl.storage.spaces import Spaces
from rl.training.building import build_policy, has_head_per_choice
from rl.training.env_record import EnvRecord

_log = logging.getLogger(__name__)


def load_policy(run_dir: Path | str, env: Any = None, *, trust_code: bool = False) -> Policy:
    """Return the network that a run saved. See docs/runs.md.

    `policy.act(obs)` gives actions, and `policy(obs)` the Q-values or logits. See `Policy.act` and `Policy.forget`.

    env: the one to be played, if it is at hand: one of ours, on whose device the policy then is, or any Gymnasium env.
        Its wrappers that keep statistics, such as `NormalizeObservation`, get those of training and are frozen.
    trust_code: open a run that names code, such as an agent's class, even though this user did not write it.
    """
    directory = RunDir(run_dir)
    policy = policy_of(directory, load_stored(directory.path, {"trust_code": trust_code}), env)
    policy._env_resets_late = _resets_late(env)
    return policy


def policy_of(directory: RunDir, config: Config, env: Any) -> Policy:
    """Return the policy of a run whose config is already loaded."""
    is_ours = _is_ours(env)
    record = _read_record(directory, config, env)
    if is_ours:
        spaces, replaced = _fit_our_env(directory, record, env), []
    elif env is None:
        spaces, replaced = record.spaces, _fit_no_env(directory, record)
    else:
        spaces, replaced = _fit_plain_env(directory, record, env)
    masked = record.spaces.masked and config.agent.action_masks
    spaces = spaces.with_heads(has_head_per_choice(config))._replace(masked=masked)
    # Building a network draws its first weights, which must not disturb the caller's random stream.
    with generators_seeded(config.seed, spaces.device):
        policy = build_policy(config, spaces)
    try:
        policy.load_state_dict(directory.read_policy())
    except RuntimeError as error:
        raise _misfit(directory, "", spaces.obs, spaces.actions and spaces.actions.space) from error
    if env is not None:
        write_wrappers(env, record.learned, frozen=True)
    policy._record = record
    if is_ours:
        policy._needs_tensors = not EnvRecord.of(env, spaces, record.learned).is_direct
    else:
        policy._preprocessing = record.preprocessing(normalizes=bool(replaced))
    return policy.eval().requires_grad_(False)


def _is_ours(env: Any) -> bool:
    """Whether it is a `DeviceEnv`, steps like one, or wraps one."""
    return any(hasattr(layer, "capturable") for layer in layers(env))


def _read_record(directory: RunDir, config: Config, env: Any) -> EnvRecord:
    """What an earlier release left out comes from `env` if that is ours, and otherwise from one made for that."""
    stored = directory.read_env() or {}
    if "obs" in stored:
        return EnvRecord.from_dict(stored)
    if env is not None and not _is_ours(env) and isinstance(config.env, PythonEnvConfig):
        env = from_gymnasium(env)
    if not _is_ours(env):
        with closing(_small_env(directory, config)) as made:
            return _read_record(directory, config, made)
    spaces = Spaces.of(env)._replace(masked=bool(stored.get("masked")))
    if stored and stored["spaces"] != spaces.outline:
        raise _misfit(directory, stored["spaces"], spaces.obs, env.single_action_space)
    if not stored and "NormalizeObservation" in str(getattr(config.env, "wrappers", "")):
        _log.warning("This run is too old to have kept the statistics of NormalizeObservation, so they start afresh.")
    return EnvRecord.of(env, spaces, stored.get("wrappers", []))


def _small_env(directory: RunDir, config: Config) -> DeviceEnv:
    """Return as few of a run's envs as can be, in this process."""
    settings = config.env
    if isinstance(settings, GymConfig) and settings.vectorization == "async":
        settings = dataclasses.replace(settings, vectorization="sync")
    count = len(settings.games) if isinstance(settings, AtariConfig) else 1
    try:
        return make_env(dataclasses.replace(config, env=settings), torch.device("cpu"), num_envs=count)
    except UserError as error:
        raise UserError(
            f"{directory.path} is from a release that did not store its spaces, and its env cannot be made here. "
            f"Pass it: rl.load_policy(run_dir, envs.bridge.from_gymnasium(env)). The cause: {error}"
        ) from error


def _fit_our_env(directory: RunDir, record: EnvRecord, env: Any) -> Spaces:
    spaces, trained = Spaces.of(env), record.spaces
    assert spaces.actions and trained.actions
    if spaces.outline != trained.outline or spaces.actions.sizes != trained.actions.sizes:
        raise _misfit(directory, f"{trained.outline}, {trained.actions.space}", spaces.obs, spaces.actions.space)
    given = EnvRecord.of(env, spaces, [])
    if missing := sorted(record.learners - {facts.name for facts in given.wrappers}):
        raise _lacking(directory, missing)
    if given.transforms != record.transforms:
        raise UserError(
            f"{directory.policy} was trained with the transforms {record.transforms}, and the env has "
            f"{given.transforms}. Give it the same, or load the policy with no env and pass it NumPy observations."
        )
    return spaces


def _fit_no_env(directory: RunDir, record: EnvRecord) -> list[str]:
    """Return the wrappers whose place the policy takes. One inside the id or the factory is in the user's env too."""
    replaced = [record.normalizer.name] if record.normalizer and record.normalizer.is_added else []
    if missing := [name for name in record.needed if name not in replaced]:
        raise _lacking(directory, missing)
    return replaced


def _fit_plain_env(directory: RunDir, record: EnvRecord, env: Any) -> tuple[Spaces, list[str]]:
    """Return the spaces with the env's own actions, and the wrappers whose place the policy takes."""
    present = {facts.name for facts in wrapper_facts(env)}
    missing = [name for name in record.needed if name not in present]
    # An env in a subprocess may have the wrapper unseen.
    can_replace = record.normalizer and not isinstance(env.unwrapped, AsyncVectorEnv)
    if missing and not (can_replace and record.normalizer and missing == [record.normalizer.name]):
        raise _lacking(directory, missing)
    obs, trained = observation_space_of(env), record.spaces.actions
    actions = env.single_action_space if isinstance(env, VectorEnv) else env.action_space
    assert trained is not None
    try:
        choices = Choices(actions)
    except ValueError as error:
        raise UserError(str(error)) from error
    wanted, given = (_outline(space, with_dtype=not missing) for space in (record.own_obs, obs))
    if choices.sizes != trained.sizes or not wanted <= given:
        raise _misfit(directory, f"{record.own_obs} and {trained.space}", obs, actions)
    return record.spaces._replace(actions=choices), missing


def _outline(space: Any, *, with_dtype: bool) -> set[tuple[Any, ...]]:
    return {(name, leaf.shape, with_dtype and leaf.dtype) for name, leaf in leaves(space).items()}


def _resets_late(env: Any) -> bool:
    """Whether it is a vector env that spends a step on each reset, as Gymnasium's do by default."""
    if bridge := bridge_of(env):
        return getattr(bridge, "_next_step", False)
    if not isinstance(env, VectorEnv):
        return False
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode", "NextStep")
    return AutoresetMode(mode) is AutoresetMode.NEXT_STEP


def _misfit(directory: RunDir, trained: str, obs: Any, actions: Any) -> UserError:
    before = f" was trained on {trained}, and" if trained else ""
    return UserError(
        f"{directory.policy}{before} does not fit observations of shape {map_obs(lambda leaf: leaf.shape, obs)} and "
        f"{actions}. Make the env with the spaces that the settings in {directory.config} give."
    )


def _lacking(directory: RunDir, wrappers: list[str]) -> UserError:
    return UserError(
        f"{directory.policy} was trained through {', '.join(wrappers)}, and would act on the wrong input without. "
        "Give your env the same wrappers, in this process or through from_gymnasium, and pass it: "
        "rl.load_policy(run_dir, env)."
    )
