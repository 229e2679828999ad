"""launcher=together."""

import signal
import threading
from collections import defaultdict
from itertools import pairwise

import pytest
import torch

from rl.errors import NoMemoryError, UserError
from rl.evaluation.play import Play
from rl.runs.sweep_dir import SweepDir
from rl.sweeps import together
from rl.training.trainer import Trainer
from tests.helpers import run_here, same_weights, saved_weights, small
from tests.sweeps.test_jobs import run_sweep  # noqa: F401

JOBS = ["total_steps=320", "eval.episodes=2", "eval.every_steps=160", "eval.epsilon=0.5"]


@pytest.fixture
def sweep(run_sweep, monkeypatch):  # noqa: F811
    """Runs seeds together, and returns the seed of each iteration in the order in which they came."""
    iterate, order = Trainer.iterate, []

    def sweep(*arguments, on_iteration=lambda trainer: None):
        order.clear()
        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "iterate", lambda t: order.append(t.config.seed) or on_iteration(t) or iterate(t))
            run_sweep(*JOBS, "seed=0,1,2", "run_dir=s", *arguments)
        return order

    return sweep


def assert_as_alone(seeds, *arguments):
    for seed, run in zip(seeds, [run for run in SweepDir("s").runs() if run.summary.exists()], strict=True):
        alone = run_here(
            *small("a2c", "optimizer.rate_factor.steps=999", *JOBS, *arguments), f"seed={seed}", f"run_dir=alone{seed}"
        )
        assert same_weights(saved_weights(run.path), saved_weights(run.path.parents[1] / f"alone{seed}"))
        assert run.read_summary()["eval_returns"] == alone["eval_returns"]


def test_jobs_take_turns_and_each_ends_with_the_weights_that_it_reaches_alone(sweep, device):
    place = [f"device={device}", "learner.deterministic=true"]
    assert "012012" in "".join(map(str, sweep(*place)))
    assert_as_alone([0, 1, 2], *place)


def test_one_jobs_failure_leaves_the_others_running(sweep):
    with pytest.raises(UserError, match=r"seed1-\w+: ZeroDivisionError"):
        sweep(on_iteration=lambda trainer: (trainer.config.seed, trainer.steps) == (1, 160) and 1 / 0)
    assert_as_alone([0, 2])


def test_a_signal_saves_every_job_and_the_same_command_goes_on_exactly(sweep):
    def interrupt(trainer):
        if (trainer.config.seed, trainer.steps) == (2, 32):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        sweep(on_iteration=interrupt)
    assert [run.policy.exists() and not run.summary.exists() for run in SweepDir("s").runs()] == [True] * 3
    sweep()
    assert_as_alone([0, 1, 2])


@pytest.mark.parametrize("noticed_by", ["the launcher", "the job"])
def test_only_as_many_run_at_once_as_memory_allows(sweep, monkeypatch, noticed_by):
    # A job takes 4 of 10.
    instances, start, construct = [], together.Together._start, Trainer.__init__
    monkeypatch.setattr(together.Together, "_start", lambda self, *job: instances.append(self) or start(self, *job))

    def running():
        return sum(map(bool, instances[0]._running.values()))

    def refusing(*arguments):
        if running() == 2:
            raise NoMemoryError("no room")
        construct(*arguments)

    monkeypatch.setattr(together, "free_memory", lambda _: 10 - 4 * running() * (noticed_by == "the launcher"))
    monkeypatch.setattr(Trainer, "__init__", refusing)
    order = "".join(map(str, sweep()))
    assert "0101" in order and order.index("2") > order.rindex("0")
    assert len(instances) == (3 if noticed_by == "the launcher" else 4)
    assert all(run.summary.exists() and not run.read_failure() for run in SweepDir("s").runs())


@pytest.mark.gpu
@pytest.mark.smoke
def test_on_cuda_each_job_has_a_stream_of_its_own(sweep):
    streams = set()
    sweep("device=cuda", on_iteration=lambda t: streams.add((t.config.seed, torch.cuda.current_stream().cuda_stream)))
    assert len(streams) == len({stream for _, stream in streams} - {0}) == 3


def test_a_job_passes_the_turn_on_between_queueing_steps_of_evaluation_and_waiting_for_them(sweep, monkeypatch):
    def note(owner, name):
        def noted(self):
            events[threading.current_thread().name].append(name)
            return method(self)

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, noted)

    events = defaultdict(list)
    note(Play, "step"), note(Play, "_poll"), note(together.Turns, "pass_on")
    sweep()
    before_looks = [first for own in events.values() for first, second in pairwise(own) if second == "_poll"]
    assert len(before_looks) >= 6 and set(before_looks) == {"pass_on"}


def test_hydras_own_settings_are_refused(sweep):
    with pytest.raises(UserError, match="without Hydra"):
        sweep("hydra/launcher=joblib")
