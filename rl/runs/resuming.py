"""Go on with a run, and lose none of its results."""

import dataclasses
import logging
from typing import Any

from rl.config.compose import apply
from rl.config.identity import essential
from rl.config.sections import Config
from rl.errors import UserError
from rl.runs.checkpoint import restore_checkpoint
from rl.runs.initial_weights import start_from
from rl.runs.run_dir import RunDir
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


def finished_summary(config: Config) -> dict[str, Any] | None:
    """Return the summary of the run to resume, if that has nothing left to do."""
    directory = RunDir(config.resume or "")
    summary = directory.read_summary()
    if not summary or summary["steps"] < config.total_steps:
        return None
    _require_longer(config, directory, summary["steps"])
    changed = _changed_keys(config, directory)
    # It is to be evaluated in another way, or its policy is to be written again.
    if any(key.startswith("eval.") for key in changed) or not directory.has_policy():
        return None
    for key in changed:
        _log.warning("%s has no effect: the run has finished.", key)
    _log.info(
        "%s finished at step %d. Nothing is changed. To go on, raise total_steps.", directory.path, summary["steps"]
    )
    return summary


def require_checkpoint(directory: RunDir) -> None:
    if not directory.can_go_on():
        raise UserError(
            f"{directory.path} has a trained policy but no checkpoint, so it cannot go on, and starting again would "
            "replace that policy. Restore its checkpoints/ folder, score it with resident-eval, or begin a new run "
            "with config= and its config.yaml."
        )


def resume(trainer: Trainer, directory: RunDir) -> None:
    path, config = restore_checkpoint(directory.checkpoints, trainer), trainer.config
    _require_longer(config, directory, trainer.steps)
    if path:
        _log.info("Resuming from %s", path)
    else:
        _log.warning("%s has no checkpoint yet, so the run starts from step 0.", directory.path)
        if config.init_from:
            start_from(RunDir(config.init_from), trainer)
    if not trainer.ranks.leads:
        return
    summary = directory.read_summary()
    if summary or _changed_keys(config, directory) or (not path and directory.policy.exists()):
        folder = directory.keep_earlier(summary.get("steps", trainer.steps))
        _log.info("The settings and results so far are kept in %s", folder)
    if trainer.steps < config.total_steps:
        directory.summary.unlink(missing_ok=True)


def _require_longer(config: Config, directory: RunDir, steps: int) -> None:
    if config.total_steps < min(steps, directory.read_config()["total_steps"]):
        raise UserError(f"total_steps={config.total_steps} cannot apply: the run is already at step {steps}.")


def _changed_keys(config: Config, directory: RunDir) -> list[str]:
    stored = apply(directory.read_config(), {"agent.search_path": config.agent.search_path})
    before, after = (essential(dataclasses.asdict(each)) for each in (stored, config))
    return [key for key in after if after[key] != before.get(key) and key != "env.game"]
