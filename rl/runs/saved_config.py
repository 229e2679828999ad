"""A run's stored settings, with the changes that it can take."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from envs._names import split_file_name
from rl.config.agent_file import with_agent_file
from rl.config.compose import GROUPS, apply
from rl.config.identity import is_within
from rl.config.other_names import nearest_keys
from rl.config.schema import flatten, is_none, spelt_as_one_of
from rl.config.sections import Config
from rl.config.yaml_file import as_written
from rl.errors import UserError
from rl.runs.run_dir import RunDir

# The settings and sections on which no saved tensor depends.
_FREE_ON_RESUME = (
    "total_steps",
    "device",
    "threads",
    "learner.cuda_graph",
    "learner.compile",
    "learner.tf32",
    "learner.bf16",
    "learner.deterministic",
    "distributed",
    "log",
    "callbacks",
    "eval",
    "checkpoint",
    "env.consoles_per_warp",
    "env.translate",
    "env.device",
    "env.vectorization",
    "optimizer.learning_rate",
    "optimizer.rate_factor",
    "optimizer.max_grad_norm",
    "optimizer.weight_decay",
    "agent.search_path",
    "agent.epsilon",
    "agent.entropy_weight",
    "agent.samples_per_insert",
    "agent.target_period_updates",
    "replay.importance_exponent",
)


def config_to_resume(overrides: dict[str, Any]) -> Config:
    overrides = dict(overrides)
    directory = RunDir(overrides["resume"])
    if (other := overrides.pop("run_dir", None)) and RunDir(other).path.resolve() != directory.path.resolve():
        raise UserError(f"run_dir={other} cannot apply: a resumed run stays in {directory.path}. Copy it first.")
    return load_saved_config(directory, overrides, free=(*_FREE_ON_RESUME, "resume"))


def load_saved_config(directory: RunDir, overrides: dict[str, Any], *, free: Sequence[str]) -> Config:
    """Return a run's config with `overrides`, which may change only the keys and sections in `free`."""
    overrides = dict(with_agent_file(overrides))
    if split_file_name(str(overrides.get("agent"))):
        overrides["agent._target_"] = overrides.pop("agent")
    if "agent.name" in overrides:
        overrides.pop("agent", None)  # What the agent's file builds on.
    # The agent's code may have moved.
    saved = apply(directory.read_config(), {key: overrides[key] for key in overrides.keys() & {"agent.search_path"}})
    # Naming the run's own groups again is harmless, so `resume=` can be added to the command that began it.
    values = {f"{key}.name" if key in GROUPS and key != "recipe" else key: value for key, value in overrides.items()}
    before = flatten(dataclasses.asdict(saved))

    for key in [key for key in values if key.removesuffix(".name") in GROUPS]:
        values[key] = (
            None if key == "recipe" and is_none(values[key]) else spelt_as_one_of(values[key], [before.get(key)])
        )

    def refuse_changes(after: dict[str, Any]) -> None:
        for key, value in after.items():
            if value != before.get(key) and not is_within(key, tuple(free)):
                nearest = ", ".join(nearest_keys(key, free, most=3))
                raise UserError(
                    f"{key}={value} cannot apply: {directory.path} was trained with {before.get(key)}. "
                    f"Start a new run for that. The nearest that can change: {nearest}."
                )

    refuse_changes({key: value for key, value in values.items() if key.removesuffix(".name") in GROUPS})
    config = apply(as_written(dataclasses.asdict(saved)), values)
    refuse_changes(flatten(dataclasses.asdict(config)))
    return config
