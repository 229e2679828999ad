"""Bring a stored config up to this version's format."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

from envs._ids import observes_ram, without_ram
from rl.errors import UserError

# The version of `config.yaml`, and of the `policy.pt` and `env.pt` beside it.
FORMAT = 5


class AddedKey(NamedTuple):
    format: int  # The first that has it.
    section: str  # "" is the top level.
    names: tuple[str, ...] | None  # The choices for that section that have it. None: all.
    key: str  # It may be dotted.
    old_value: Any  # What gives the behaviour of the formats before.


_Q_AGENTS = ("dqn", "rainbow", "btr")
_AUGMENTATION = {"augment": False, "augment_shift": 4, "augment_intensity": 0.05}
ADDED_KEYS = (
    AddedKey(2, "env", ("atari",), "translate", old_value=False),
    AddedKey(2, "agent", _Q_AGENTS, "_target_", old_value="rl.QAgent"),
    AddedKey(2, "agent", ("a2c",), "_target_", old_value="rl.A2CAgent"),
    AddedKey(2, "agent", ("pqn",), "_target_", old_value="rl.PQNAgent"),
    AddedKey(3, "", None, "init_from", old_value=None),
    AddedKey(3, "", None, "callbacks", old_value=[]),
    AddedKey(3, "log", None, "wandb", old_value={}),
    AddedKey(3, "env", ("atari",), "wrappers", old_value=[]),
    AddedKey(3, "env", ("atari",), "transforms", old_value=[]),
    AddedKey(3, "learner", None, "deterministic", old_value=False),
    AddedKey(3, "learner", None, "overlap", old_value=False),
    AddedKey(3, "eval", None, "max_episode_steps", old_value=None),
    AddedKey(3, "eval", None, "noise", old_value=False),
    AddedKey(3, "eval", None, "greedy_after", old_value=None),
    AddedKey(3, "optimizer", None, "weight_decay", old_value=0.01),
    AddedKey(3, "network", None, "hadamax_blocks", old_value=[]),
    AddedKey(3, "network", None, "activation", old_value="relu"),
    AddedKey(3, "network", None, "initializer", old_value="default"),
    AddedKey(3, "network", None, "recurrent", old_value=None),
    AddedKey(3, "network", None, "recurrent_units", old_value=128),
    AddedKey(3, "agent", None, "action_masks", old_value=False),
    AddedKey(3, "agent", _Q_AGENTS, "fixed_quantiles", old_value=False),
    AddedKey(3, "agent", _Q_AGENTS, "munchausen_online", old_value=False),
    AddedKey(3, "agent", _Q_AGENTS, "target_tau", old_value=1.0),
    AddedKey(3, "agent", _Q_AGENTS, "epsilon_until", old_value=None),
    AddedKey(3, "agent", _Q_AGENTS, "epsilon.shape", old_value="linear"),
    AddedKey(4, "network", None, "head_per_choice", old_value=None),
    AddedKey(4, "", None, "search_path", old_value=None),
    AddedKey(4, "env", ("atari",), "rules", old_value=None),
    AddedKey(4, "env", ("gym",), "obs_keys", old_value=None),
    AddedKey(4, "log", None, "info", old_value=[]),
    AddedKey(4, "", None, "code", old_value={}),
    AddedKey(4, "", None, "trust_code", old_value=False),
    AddedKey(5, "network", None, "sparse", old_value=True),  # It changes only the rounding.
    AddedKey(5, "network", None, "impala_pool", old_value=6),
    AddedKey(5, "replay", None, "sequence_length", old_value=16),
    AddedKey(5, "replay", None, "burn_in", old_value=8),
    AddedKey(5, "replay", None, "sequence_period", old_value=None),
    AddedKey(5, "env", ("atari",), "self_play", old_value=False),
    AddedKey(5, "eval", None, "opponent", old_value=None),
    *(AddedKey(5, "", None, key, old_value=None) for key in ("dataset", "prefill", "record")),
    *(AddedKey(3, "agent", (*_Q_AGENTS, "pqn"), key, old_value=value) for key, value in _AUGMENTATION.items()),
)


class ChangedDefaults(NamedTuple):
    """Defaults that changed after format 3. A sweep's job that began with the old ones is still that job."""

    env: str | None  # The env and the agents for which they changed. None: any.
    agents: tuple[str, ...] | None
    values: dict[str, tuple[Any, Any]]  # Each key's old and new value.


def _nature(*paddings: int) -> list[dict[str, int]]:
    layers = zip((32, 64, 64), (8, 4, 3), (4, 2, 1), paddings, strict=True)
    return [dict(zip(("channels", "kernel", "stride", "padding"), layer, strict=True)) for layer in layers]


CHANGED_DEFAULTS = (
    ChangedDefaults(None, None, {"network.normalize_input": ("frozen", True), "network.head_per_choice": (None, True)}),
    ChangedDefaults(None, None, {"agent.value_min": (-10, None), "agent.value_max": (10, None)}),
    ChangedDefaults("gym", ("rainbow", "btr"), {"agent.value_min": (-100, None), "agent.value_max": (100, None)}),
    ChangedDefaults("gym", ("rainbow", "btr", "pqn", "own"), {"agent.reward_scale": (1, None)}),
    ChangedDefaults("gym", ("dqn", "qrdqn", "drq"), {"agent.reward_scale": (0.05, None)}),
    ChangedDefaults("gym", ("a2c", "ppo"), {"agent.reward_scale": (0.1, None)}),
    ChangedDefaults(
        "gym",
        ("ppo",),
        {"agent.batches": (2, 4), "agent.entropy_weight": (0.005, 0.01), "network.activation": ("relu", "tanh")},
    ),
    ChangedDefaults("gym", ("drq",), {"agent.augment_shift": (4, None)}),
    ChangedDefaults("atari", ("drq",), {"network.convolutions": (_nature(0, 0, 0), _nature(2, 2, 1))}),
    ChangedDefaults(
        "atari",
        ("rainbow",),
        {
            "env.num_envs": (16, 32),
            "agent.batch_size": (64, 128),
            "agent.target_period_updates": (125, 16),
            "agent.double": (True, False),
            "agent.n_step": (5, 3),
            "agent.munchausen": (False, True),
            "agent.munchausen_temperature": (0.03, 0.005),
            "network.layer_norm": (False, "hidden"),
            "optimizer.name": ("adam", "adamw"),
            "optimizer.weight_decay": (0.01, 0.1),
            "optimizer.learning_rate": (5e-4, 1e-3),
            "optimizer.rate_factor.end": (0.1, 0.2),
        },
    ),
    ChangedDefaults(
        "atari",
        ("ppo",),
        {
            "env.num_envs": (16, 32),
            "agent.discount": (0.99, 0.98),
            "agent.rollout_steps": (64, 128),
            "agent.epochs": (3, 6),
            "agent.batches": (4, 8),
            "agent.value_weight": (0.5, 2),
            "optimizer.learning_rate": (5e-4, 1e-3),
            "optimizer.rate_factor.steps": (3_000_000, 1_500_000),
            "optimizer.max_grad_norm": (0.5, 1),
        },
    ),
)


def migrate(settings: dict[str, Any], path: Path) -> None:
    """Give `settings`, which were read from `path`, the keys and values that came after their format."""
    found = settings["format"]
    if type(found) is not int or not 1 <= found <= FORMAT:
        raise UserError(f"{path} has format {found}, and this version reads 1 to {FORMAT}. Upgrade resident-rl.")
    for added in ADDED_KEYS:
        section = settings.get(added.section) if added.section else settings
        if found < added.format and isinstance(section, dict) and _has(section, added):
            parent, _, name = added.key.rpartition(".")
            if isinstance(holder := section.get(parent) if parent else section, dict):
                holder.setdefault(name, copy.copy(added.old_value))
    if found < 3:
        _drop_what_was_ignored(settings)
    # Format 3 marked a run that began before there were action masks with null.
    if found < 4 and isinstance(agent := settings.get("agent"), dict):
        agent["action_masks"] = bool(agent.get("action_masks"))
    # The input's scale used to stay as the warm-up left it.
    if found < 4 and isinstance(network := settings.get("network"), dict) and network.get("normalize_input"):
        network["normalize_input"] = "frozen"


def _has(section: dict[str, Any], added: AddedKey) -> bool:
    """Whether a section has the key. A user's agent does not, even if it has a built-in one's name."""
    is_ours = str(section.get("_target_", "rl.")).startswith("rl.")
    return added.names is None or (section.get("name") in added.names and is_ours)


def _drop_what_was_ignored(settings: dict[str, Any]) -> None:
    """Before format 3 these had no effect, so a stored run must resume without them."""
    env, network = settings.get("env"), settings.get("network")
    if isinstance(env, dict) and observes_ram(env.get("game")) and env.get("color_mode") != "ram":
        env["game"] = without_ram(env["game"])
    if not isinstance(network, dict):
        return
    if network.get("spectral_norm") and not network.get("impala_channels"):
        network["spectral_norm"] = False
    if network.get("layer_norm") and (network.get("impala_channels") or network.get("shared_hidden") is False):
        network["layer_norm"] = "plain"
