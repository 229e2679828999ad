"""A run from its present step to its end, which saves it whatever that end is."""

import logging
import traceback
from collections.abc import Callable, Sequence

from envs.protocol import DeviceEnv
from rl.device.distributed import RankError
from rl.errors import EnvError, UserError
from rl.files import WriteError
from rl.loggers.run_loggers import open_loggers
from rl.runs.callbacks import Callback, Run
from rl.runs.loop import Loop
from rl.runs.run_dir import RunDir
from rl.runs.saving import Saver
from rl.runs.signals import stop_requests
from rl.training.trainer import Trainer

_log = logging.getLogger(__name__)


def run(
    trainer: Trainer,
    eval_env: DeviceEnv | None,
    directory: RunDir,
    *,
    task: str,
    callbacks: Sequence[Callback] = (),
    make_eval_env: Callable[[], DeviceEnv] | None = None,
) -> Run:
    """Train to `total_steps`, or until a callback ends the run. If a signal stops it, it has no summary.

    Whatever else ends the run saves it too, unless it has diverged. Every rank calls this. Rank 0 alone has an
    `eval_env`, logs and gets the summary. With `make_eval_env`, several evaluations can be under way at once.
    """
    leads, config, saver = trainer.ranks.leads, trainer.config, Saver(trainer, directory)
    view = Run(trainer, directory.path)

    def ended(cause: str, remedy: str) -> UserError:
        return UserError(
            f"{cause.rstrip('.')}. {saver.describe()} {remedy}, and go on with {directory.resume_argument}"
        )

    with stop_requests() as requests:
        try:
            with open_loggers(config, directory.path, step=trainer.steps, leads=leads) as loggers:
                view._logs = loggers
                loop = Loop(view, callbacks, eval_env, directory, saver, loggers, requests, make_eval_env)
                view.summary = loop.finish(task)
                return view
        except FloatingPointError as error:
            cause = f"Training diverged by step {trainer.steps:,}: {error}"
            raise ended(cause, "Lower optimizer.learning_rate") from error
        except WriteError as error:
            saver.rescue()
            cause = f"Could not write to {directory.path}: {error.strerror}"
            raise ended(cause, "Make room, or set checkpoint.replay=false") from error
        except EnvError as error:
            if saver.rescue() and requests.received:
                _log.info("Stopped, and the signal ended the envs too. Continue with %s", directory.resume_argument)
                return view
            if error.__cause__:
                _log.warning("%s", "".join(traceback.format_exception(error.__cause__)).rstrip())
            raise ended(str(error), "Mend the env") from error
        except BaseException as error:
            # The GPU may be stuck in an exchange with the lost rank, and nothing can then be read from it.
            if not (isinstance(error, RankError) and trainer.captured):
                saver.rescue(in_a_hurry=isinstance(error, KeyboardInterrupt))
            if leads:
                _log.warning("The run ends early. %s Go on with %s", saver.describe(), directory.resume_argument)
            raise
        finally:
            view._logs = None
