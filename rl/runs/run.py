"""A run from its present step to its end: iterations, with logs, evaluations and checkpoints between them."""

import logging
import traceback
from collections.abc import Callable
from contextlib import closing, nullcontext
from time import perf_counter
from typing import Any

from envs.protocol import DeviceEnv
from rl.errors import EnvError, UserError
from rl.runs.board import Board
from rl.runs.checkpoint import list_checkpoints, save_checkpoint
from rl.runs.progress import Progress
from rl.runs.run_dir import RunDir
from rl.runs.signals import stop_requests
from rl.training.evaluate import Evaluation, evaluate
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


def run(trainer: Trainer, eval_env: DeviceEnv | None, directory: RunDir, *, task: str) -> dict[str, Any] | None:
    """Train to `total_steps` and return the summary, or save and return None when a signal asks to stop.

    Every rank calls this. Rank 0 alone has an `eval_env`, logs and gets the summary.
    """
    leads, config = trainer.ranks.leads, trainer.config
    try:
        with (
            stop_requests() as signalled,
            closing(Board(directory.path, step=trainer.steps)) if leads else nullcontext() as board,
            closing(Progress(steps=trainer.steps, total_steps=config.total_steps, shown=leads)) as progress,
        ):
            if board:
                board.add_config(config)
            this = _Run(trainer, eval_env, directory, board, progress, lambda: trainer.ranks.any(signalled()))
            try:
                return this.finish(task)
            except EnvError:
                # The other ranks are somewhere in an iteration, and cannot join a save.
                if trainer.ranks.size > 1:
                    raise
                this.save()
                if not signalled():
                    raise
                _log.info("Stopped, and the signal ended the envs too. Continue with resume=%s", directory.path)
                return None
    except EnvError as error:
        _log.warning("%s", "".join(traceback.format_exception(error.__cause__)).rstrip())
        raise _ended(f"{str(error).rstrip('.')}.", directory, remedy="Mend the env") from error
    except FloatingPointError as error:
        cause = f"Training diverged by step {trainer.steps:,}: {error}."
        raise _ended(cause, directory, remedy="Lower optimizer.learning_rate") from error
    except OSError as error:
        cause = f"Could not write to {directory.path}: {error.strerror}."
        raise _ended(cause, directory, remedy="Make room, or set checkpoint.replay=false") from error


def _ended(cause: str, directory: RunDir, *, remedy: str) -> UserError:
    saved = list_checkpoints(directory.checkpoints)
    state = f"Checkpoint {saved[-1].name} is intact" if saved else "There is no checkpoint yet"
    return UserError(f"{cause} {state}. {remedy}, and go on with resume={directory.path}")


class _Run:
    def __init__(
        self,
        trainer: Trainer,
        eval_env: DeviceEnv | None,
        directory: RunDir,
        board: Board | None,
        progress: Progress,
        should_stop: Callable[[], bool],
    ) -> None:
        self._trainer, self._config, self._eval_env = trainer, trainer.config, eval_env
        self._directory, self._board, self._progress, self._should_stop = directory, board, progress, should_stop
        # Speed counts the steps of this process, and leaves out the time of evaluations and checkpoints.
        self._first_step = trainer.steps
        self._training_seconds = 0.0
        self._began = perf_counter() - trainer.seconds

    def finish(self, task: str) -> dict[str, Any] | None:
        trainer, config = self._trainer, self._config
        while not self._is_over():
            self._train_until_due()
            # The last step is evaluated below, after it is safely saved.
            if self._is_due(config.eval.every_steps) and not self._is_over():
                self._evaluate()
            if self._is_due(config.checkpoint.every_steps) and not self._is_over():
                self.save()
        self._progress.close()
        _log.info("Saving step %d", trainer.steps)
        self.save()
        evaluation = None if self._should_stop() else self._evaluate()
        if self._should_stop():
            _log.info("Stopped. Continue with resume=%s", self._directory.path)
            return None
        if not trainer.ranks.leads:
            return None
        speed = self._directory.read_summary().get("steps_per_second")  # Of a run that had already finished.
        if trainer.steps > self._first_step:
            speed = (trainer.steps - self._first_step) / self._training_seconds
        summary = {
            "task": task,
            "steps": trainer.steps,
            "updates": trainer.count_updates(),
            "steps_per_second": speed,
            "eval_return": evaluation.mean if evaluation else None,
            "eval_returns": evaluation.returns if evaluation else [],
            "eval_protocol": config.env.protocol,
        }
        self._directory.write_summary(summary)
        return summary

    def _is_over(self) -> bool:
        return self._trainer.steps >= self._config.total_steps or self._should_stop()

    def _is_due(self, period: int) -> bool:
        """Whether the last iteration reached or passed a multiple of `period`. A period of 0 is never due."""
        return period > 0 and self._trainer.steps % period < self._trainer.steps_per_iteration

    def _train_until_due(self) -> None:
        """Iterate without waiting for the device until there is something else to do, and log."""
        trainer, config = self._trainer, self._config
        periods = (config.log.every_steps, config.eval.every_steps, config.checkpoint.every_steps)
        start_step, start_time = trainer.steps, perf_counter()
        while True:
            trainer.iterate()
            self._progress.advance_to(trainer.steps)
            if self._is_over() or any(map(self._is_due, periods)):
                break
        scalars, episodes = trainer.report()
        seconds = perf_counter() - start_time
        self._training_seconds += seconds
        scalars["speed/steps_per_second"] = (trainer.steps - start_step) / seconds
        scalars["time/seconds"] = perf_counter() - self._began
        if self._board:
            self._board.add_scalars(scalars, trainer.steps)
        if episodes:
            self._progress.add_episodes(scalars["episode/return"], episodes)

    def _evaluate(self) -> Evaluation | None:
        return self._trainer.ranks.on_leader(self._evaluate_here, self._should_stop)

    def _evaluate_here(self, should_stop: Callable[[], bool]) -> Evaluation | None:
        if self._eval_env is None or self._board is None:
            return None
        config, steps = self._config, self._trainer.steps
        result = evaluate(
            self._trainer.policy,
            self._eval_env,
            episodes=config.eval.episodes,
            epsilon=config.eval.epsilon,
            seed=config.seed,
            clip_steps=config.eval.clip_steps,
            should_stop=should_stop,
        )
        if result:
            self._eval_env.raise_if_faulted()
            self._board.add_scalars({"eval/return": result.mean}, steps)
            if result.clip:
                self._board.add_clip("eval/clip", result.clip, steps)
            _log.info("Evaluation at step %d: %s; %s", steps, result, config.env.protocol)
        return result

    def save(self) -> None:
        self._trainer.seconds = perf_counter() - self._began
        weights = self._trainer.weights()
        # The last update can spoil the weights before any loss shows it.
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError("a weight is not finite")
        save_checkpoint(self._directory.checkpoints, self._trainer)
        if self._trainer.ranks.leads:
            self._directory.write_policy(weights)
