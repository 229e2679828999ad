"""Errors for an unknown setting or option, with the one that the user may mean."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from rl.config.schema import flatten, is_within
from rl.config.yaml_file import read_yaml
from rl.errors import UserError, suggest

# Not found by importing it, since many projects have a `conf` of their own.
CONF = Path(__file__).parents[2] / "conf"
# Each group of settings, and the key that names its choice.
GROUPS = {"agent": "agent.name", "env": "env.name", "recipe": "recipe", "network": "network.name"}
_SHARE_OF_BEST = 0.85
# What CleanRL, Stable-Baselines3 and ALE call our settings.
_OTHER_NAMES = {
    "total_steps": "steps timesteps total_timesteps n_timesteps max_steps num_timesteps",
    "device": "cuda gpu",
    "run_dir": "exp_name log_dir logdir output_dir save_dir tensorboard_log",
    "init_from": "pretrained load_model load_path model_path",
    "callbacks": "callback",
    "log.wandb": "track use_wandb wandb_project wandb_project_name wandb_entity",
    "env.num_envs": "n_envs envs",
    "env.game": "env_id env_name rom",
    "env.id": "env_id env_name",
    "env.kwargs": "env_kwargs",
    "env.wrappers": "env_wrapper wrapper wrapper_class",
    "env.repeat_prob": "repeat_action_probability sticky sticky_actions",
    "env.frameskip": "frame_skip",
    "env.frame_stack": "stack_num n_stack num_stack stack_size framestack",
    "env.max_noop_steps": "noop_max",
    "env.max_episode_frames": "max_num_frames_per_episode max_episode_length",
    "env.color_mode": "obs_type grayscale",
    "env.fire_reset": "use_fire_reset",
    "agent.discount": "gamma",
    "agent.clip_rewards": "clip_reward reward_clipping reward_clip",
    "agent.terminal_on_life_loss": "episodic_life",
    "agent.samples_per_insert": "train_freq train_frequency gradient_steps replay_ratio",
    "agent.target_period_updates": "target_network_frequency target_update_interval target_update",
    "agent.target_tau": "tau polyak",
    "agent.quantiles": "n_quantiles num_quantiles",
    "agent.clip_range": "clip_coef cliprange",
    "agent.value_clip": "clip_vloss clip_range_vf",
    "agent.epsilon.start": "start_e exploration_initial_eps",
    "agent.epsilon.end": "end_e exploration_final_eps",
    "agent.epsilon.steps": "exploration_fraction",
    "agent.atoms": "n_atoms num_atoms",
    "agent.value_min": "v_min vmin",
    "agent.value_max": "v_max vmax",
    "agent.rollout_steps": "n_steps num_steps",
    "agent.n_step": "n_steps multi_step",
    "agent.entropy_weight": "ent_coef entropy_coef",
    "agent.value_weight": "vf_coef value_coef",
    "agent.normalize_advantages": "norm_adv normalize_advantage",
    "agent.epochs": "update_epochs n_epochs",
    "agent.batches": "num_minibatches nminibatches batch_size minibatch_size",
    "agent.warmup_steps": "learning_starts",
    "replay.min_size": "learning_starts",
    "replay.capacity": "buffer_size size",
    "replay.priority_exponent": "alpha prioritized_replay_alpha",
    "replay.importance_exponent": "beta prioritized_replay_beta",
    "optimizer.learning_rate": "lr",
    "optimizer.rate_factor": "anneal_lr lr_schedule",
    "optimizer.epsilon": "eps rms_prop_eps adam_eps",
    "optimizer.max_grad_norm": "grad_clip clip_grad_norm",
    "network.vector_units": "net_arch",
    "network.hidden_units": "hidden_size features_dim",
    "network.activation": "activation_fn",
    "network.recurrent": "lstm use_lstm",
    "network.recurrent_units": "lstm_hidden_size",
    "learner.deterministic": "torch_deterministic",
    "log.every_steps": "log_interval",
    "eval.episodes": "n_eval_episodes eval_episodes",
    "eval.every_steps": "eval_freq",
    "eval.clip_steps": "capture_video",
    "checkpoint.every_steps": "save_freq",
}


def keys_meant_by(key: str, known: Iterable[str]) -> list[str]:
    """Return the keys among `known`, or their sections, that go by the last part of `key` there or here."""
    name, known = key.rpartition(".")[2].replace("-", "_").lower(), list(known)
    # Only `steps` with no section is the run's length. With one, it is a schedule's.
    others = [
        ours for ours, theirs in _OTHER_NAMES.items() if name in theirs.split() and (name != "steps" or key == name)
    ]
    meant = [ours for ours in others if any(f"{each}.".startswith(f"{ours}.") for each in known)]
    return meant or [each for each in known if f".{each}".endswith(f".{name}")]


def nearest_keys(key: str, known: Iterable[str], *, most: int) -> list[str]:
    """Return what `key` means elsewhere, or else the keys that are spelt most like it or its last part."""
    known = sorted(set(known))
    name = key.rpartition(".")[2].lower()

    def likeness(other: str) -> float:
        whole, last = (SequenceMatcher(None, *pair).ratio() for pair in ((key, other), (name, other.split(".")[-1])))
        return whole + 2 * last + (name in other)

    ranked = sorted(known, key=likeness, reverse=True)
    close = [each for each in ranked if likeness(each) >= _SHARE_OF_BEST * likeness(ranked[0])]
    return (keys_meant_by(key, known) or close)[:most]


def group_options(group: str) -> list[str]:
    """Return the built-in options of a group."""
    return sorted(file.stem for file in (CONF / group).glob("[!_]*.yaml"))


def unknown_option(group: str, option: str, options: Iterable[str]) -> UserError:
    advice = ""
    if group == "agent":
        advice = " Your own is a path that ends in .yaml."
    elif group == "env" and re.search(r"-v\d+$", option) and not re.search(r"^ALE/|NoFrameskip|Deterministic", option):
        advice = f" For that id, write env=gym env.id={option}."
    elif group == "env":
        advice = f" For an Atari game, write env.game={option}."
    public = [name for name in options if not name.startswith("_")]
    return UserError(f"{group}={option} is not known. {suggest(option, public)}{advice}")


def unknown_setting(key: str, settings: dict[str, Any]) -> UserError:
    """settings: those of the run, among which to look for the one that is meant."""
    if owners := _owners(key):
        return UserError(f"{key} is not a setting here. It belongs to {' or '.join(owners)}.")
    known = [name for name in (*flatten(settings), "log.wandb", "env.kwargs") if not is_within(name, (key,))]
    nearest = " or ".join(nearest_keys(key, known, most=3))
    return UserError(f"{key} is not a setting here. Did you mean {nearest}? --cfg prints every setting.")


def _owners(key: str) -> list[str]:
    """Return the built-in agents or envs whose files set `key`, unless all of them do."""
    group, name, *_ = *key.split("."), None
    options = group_options(group) if group in ("agent", "env") else []
    owners = [each for each in options if name in read_yaml(CONF / group / f"{each}.yaml")[group]]
    return [f"{group}={each}" for each in owners] if owners != options else []
