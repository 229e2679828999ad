"""A run's iterations, with logs, evaluations and checkpoints between them."""

import copy
import logging
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from envs.protocol import DeviceEnv
from rl.device.seeds import derive_seed, generators_seeded
from rl.evaluation.evaluator import Evaluator
from rl.files import writing
from rl.loggers.run_loggers import RunLoggers
from rl.runs.callbacks import Callback, Run
from rl.runs.run_dir import RunDir
from rl.runs.saving import Saver
from rl.runs.signals import Requests

_log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        view: Run,
        callbacks: Sequence[Callback],
        eval_env: DeviceEnv | None,
        directory: RunDir,
        saver: Saver,
        loggers: RunLoggers,
        requests: Requests,
        make_eval_env: Callable[[], DeviceEnv] | None,
    ) -> None:
        self._trainer = trainer = view._trainer
        self._view, self._callbacks, self._config = view, callbacks, trainer.config
        self._directory, self._saver, self._logs = directory, saver, loggers
        self._ends_early, self._saved_step = False, -1
        self._progress, self._requests = loggers.progress, requests
        # A callback that hears of an evaluation must find the policy that was evaluated.
        is_heard = any(type(each).on_evaluation is not Callback.on_evaluation for each in callbacks)
        self._evaluator = Evaluator(
            trainer, eval_env, loggers.add_evaluation, make_env=make_eval_env, blocking=is_heard
        )
        # Speed counts the steps of this process, and leaves out the time of evaluations and checkpoints.
        self._first_step = trainer.steps
        self._training_seconds = 0.0
        self._began = perf_counter() - trainer.seconds

    def finish(self, task: str) -> dict[str, Any] | None:
        try:
            return self._finish(task)
        finally:
            self._evaluator.close()

    def _finish(self, task: str) -> dict[str, Any] | None:
        trainer, config = self._trainer, self._config
        while not self._is_over():
            self._train_until_due()
            # The last step is evaluated below, after it is safely saved.
            if self._is_due(config.eval.every_steps) and not self._is_over():
                self._evaluate()
            if (self._is_due(config.checkpoint.every_steps) or self._is_asked_to_save()) and not self._is_over():
                self._save()
        self._progress.close()
        if self._saved_step != trainer.steps:
            _log.info("Saving step %d", trainer.steps)
            self._save()
        if not self._should_stop():
            self._evaluate()
            self._evaluator.finish(self._should_stop)
        if self._should_stop():
            _log.info("Stopped. Continue with %s", self._directory.resume_argument)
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
            **self._evaluator.summary(),
        }
        if trainer.agent.context.spaces.masked:
            summary["masked"] = True
        if trainer.steps < config.total_steps:
            summary["ended_early"] = True
        with writing():
            self._directory.write_summary(summary)
        return summary

    def _should_stop(self) -> bool:
        return self._trainer.ranks.any(self._requests.should_stop())

    def _is_asked_to_save(self) -> bool:
        """Only Submitit's notice asks, and its jobs have one rank."""
        return self._requests.save and self._trainer.ranks.size == 1

    def _is_over(self) -> bool:
        return self._trainer.steps >= self._config.total_steps or self._ends_early or self._should_stop()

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
            self._evaluator.keep_pace()
            self._progress.advance_to(trainer.steps)
            if self._is_over() or self._is_asked_to_save() or any(map(self._is_due, periods)):
                break
        scalars, episodes = trainer.report()
        seconds = perf_counter() - start_time
        self._training_seconds += seconds
        scalars["speed/steps_per_second"] = (trainer.steps - start_step) / seconds
        scalars["time/seconds"] = trainer.seconds = perf_counter() - self._began
        self._logs.add_scalars(scalars, trainer.steps)
        if episodes:
            self._progress.add_episodes(scalars["episode/return"], episodes)
        self._call("on_log", scalars)

    def _call(self, event: str, argument: Any) -> None:
        """Every rank calls this. What the callbacks draw at random does not change training."""
        trainer = self._trainer
        if not self._callbacks:
            return
        if trainer.ranks.leads and argument:
            with generators_seeded(derive_seed(self._config.seed, f"{event} at {trainer.steps}"), trainer.device):
                for callback in self._callbacks:
                    getattr(callback, event)(self._view, copy.copy(argument))
        self._ends_early = trainer.ranks.any(self._view._is_to_end)

    def _evaluate(self) -> None:
        result = self._evaluator.start(self._should_stop)
        self._call("on_evaluation", result and result.scalars())

    def _save(self) -> None:
        self._requests.save = False
        self._trainer.seconds = perf_counter() - self._began
        self._call("on_checkpoint", self._saver.save())
        self._saved_step = self._trainer.steps
