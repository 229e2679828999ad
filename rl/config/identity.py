"""Which settings make one run another."""

from typing import Any

from rl.config.schema import flatten

# These change where a run works, how fast, and what it logs and keeps, but not what it learns or finally scores.
BOOKKEEPING = (
    *("run_dir", "resume", "device", "threads", "log", "checkpoint", "distributed", "agent.search_path"),
    *("env.device", "env.translate", "env.consoles_per_warp", "eval.every_steps", "eval.clip_steps"),
    *("learner.cuda_graph", "learner.deterministic"),
)


def is_within(key: str, names: tuple[str, ...]) -> bool:
    """Whether `key` is one of `names`, or in a section that is."""
    return f"{key}.".startswith(tuple(f"{name}." for name in names))


def essential(settings: dict[str, Any]) -> dict[str, Any]:
    """Return all but the bookkeeping, by dotted key."""
    values = {key: value for key, value in flatten(settings).items() if not is_within(key, BOOKKEEPING)}
    # Only a Gymnasium env can have masks.
    if values.get("env.name") != "gym":
        values.pop("agent.action_masks", None)
    values = {key: value for key, value in values.items() if not (key.endswith(".shape") and value == "linear")}
    # Left to the device, it changes only the rounding, as the device itself does.
    if "learner.tf32" in values:
        values["learner.tf32"] = bool(values["learner.tf32"])
    if values.get("env.vectorization") == "async":
        values["env.vectorization"] = "sync"
    return values
