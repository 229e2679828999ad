import csv
import json
import multiprocessing
import os
import signal
import time
from unittest import mock

import hydra
import pytest
from PIL import Image

from envs.native.cache import CacheEntry
from rl.cli import report, train
from rl.config.compose import Command, expand
from rl.config.loading import load_config
from rl.errors import UserError
from rl.report.scores import RANDOM_AND_HUMAN
from rl.runs.run_dir import RunDir
from rl.runs.sweep_dir import SweepDir
from rl.sweeps import job, sweep
from tests.helpers import long, run_here, same_weights, saved_weights, small, start_training, wait_for

GRID = [
    *small("dqn", "total_steps=192", "eval.episodes=1", "eval.clip_steps=0", "env.exact_resets=true", env="atari"),
    "env.game=pong,boxing",
    "seed=0,1",
]


def run_sweep(*arguments, cwd):
    with start_training("-m", *arguments, cwd=cwd) as process:
        output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, output + errors
    return output


@pytest.mark.parametrize(
    "launcher", [None, *(pytest.param(each, marks=long) for each in ("together", "joblib", "submitit_local"))]
)
def test_two_games_and_two_seeds_run_through_each_launcher_and_give_a_report(tmp_path, launcher):
    run_sweep(*GRID, *[f"launcher={launcher}"] * bool(launcher), cwd=tmp_path)
    (directory,) = (tmp_path / "runs").iterdir()
    runs = SweepDir(directory).runs()
    assert [run.path.name[:-9] for run in runs] == [f"dqn-{game}-seed{i}" for game in ("boxing", "pong") for i in "01"]

    report.main([str(directory)])
    with (directory / "report/games.csv").open() as file:
        assert [(row["game"], row["seeds"]) for row in csv.DictReader(file)] == [("boxing", "2"), ("pong", "2")]
    assert len((directory / "report/curves.csv").read_text().splitlines()) > 4
    assert all(Image.open(directory / f"report/curves_{axis}.png").width > 500 for axis in ("steps", "seconds"))
    assert "| dqn | IQM | 2 | 4 |" in (directory / "report/report.md").read_text()

    if launcher is None:
        run_here(*GRID[:-2], "env.game=pong", "seed=1", f"run_dir={tmp_path / 'alone'}")
        assert same_weights(saved_weights(tmp_path / "alone"), saved_weights(runs[3].path))
        # The same jobs, written otherwise.
        again = run_sweep(*GRID[:-2], "total_steps=1.92e2", "seed=range(2)", "env.game=boxing,pong", cwd=tmp_path)
        assert again.count("Skipping") == 4


def test_ctrl_c_ends_a_sweep_and_the_same_command_resumes_it(tmp_path):
    arguments = [*small("dqn", "total_steps=1000"), "seed=0,1", f"run_dir={tmp_path / 'my sweep'}"]
    with start_training("-m", *arguments) as process:
        wait_for(lambda: list(tmp_path.glob("*/*/events.*")), process)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert [run.config.exists() for run in SweepDir(tmp_path / "my sweep").runs()] == [True, False]
    assert run_sweep(*arguments, cwd=tmp_path).count("Resuming from") == 1
    assert len(list(tmp_path.glob("*/*/summary.json"))) == 2


def test_a_job_that_submitit_requeues_saves_first_and_resumes(tmp_path):
    arguments = small("dqn", "total_steps=1000")
    with start_training("-m", *arguments, "launcher=submitit_local", f"run_dir={tmp_path / 'sweep'}") as process:
        (events,) = wait_for(lambda: list(tmp_path.glob("sweep/*/events.*")), process)
        # What Slurm sends before it takes a job's node away. The file's name ends in its writer's process id.
        os.kill(int(events.suffix[1:]), signal.SIGUSR2)
        output = process.communicate(timeout=120)
    assert process.returncode == 0, output
    assert "Resuming from" in "".join(log.read_text() for log in tmp_path.glob("sweep/launcher/.submitit/*/*.out"))
    run_here(*arguments, f"run_dir={tmp_path / 'whole'}")
    assert same_weights(saved_weights(events.parent), saved_weights(tmp_path / "whole"))


def test_a_value_may_refer_to_another_and_follows_it_in_each_job(tmp_path):
    arguments = small("dqn", "total_steps=64", "agent.epsilon.steps=${total_steps}")
    run_sweep(*arguments, "agent.target_period_updates=${agent.batch_size}", "agent.batch_size=4,8", cwd=tmp_path)
    agents = [RunDir(path.parent).read_config()["agent"] for path in tmp_path.glob("runs/*/*/config.yaml")]
    assert sorted((each["target_period_updates"], each["epsilon"]["steps"]) for each in agents) == [(4, 64), (8, 64)]


def test_a_job_returns_its_score_to_hydra_whether_it_ran_or_was_skipped(tmp_path):
    (tmp_path / "listener.py").write_text(
        "from hydra.experimental.callback import Callback\n"
        "class Listener(Callback):\n"
        "    def on_job_end(self, config, job_return, **_):\n"
        "        print('returned', job_return.return_value)\n"
    )
    arguments = [*small("dqn", "total_steps=64", "eval.episodes=3"), "+hydra.callbacks.own._target_=listener.Listener"]
    outputs = [run_sweep(*arguments, cwd=tmp_path) for _ in range(2)]
    (summary,) = tmp_path.glob("runs/*/*/summary.json")
    assert all(f"returned {json.loads(summary.read_text())['eval_return']}\n" in output for output in outputs)


@pytest.mark.parametrize(("name", "count"), [("atari5", 5), ("atari100k", 26), ("atari57", 57)])
def test_the_game_lists_expand_to_benchmark_games(name, count):
    with hydra.initialize_config_module("conf", version_base="1.3"):
        plan = hydra.compose("config", [f"sweep={name}", "launcher=slurm"], return_hydra_config=True).hydra
    jobs = expand(Command(), [*map("=".join, plan.sweeper.params.items()), "seed=0,1"])
    games = {game.removeprefix("++env.game=") for game, _ in jobs}
    assert len(jobs) == 2 * len(games) == 2 * count and games <= set(RANDOM_AND_HUMAN)
    assert plan.launcher.max_num_timeout > 0 and sweep._jobs_at_once(plan.launcher, len(jobs)) == 1


def test_jobs_that_run_at_once_get_different_gpus_and_a_share_of_the_cores(tmp_path, monkeypatch):
    directory, config = SweepDir(tmp_path), load_config([])
    directory.plan([])
    monkeypatch.setattr(job.torch, "cuda", mock.Mock(device_count=lambda: 2))
    with directory.slot(otherwise=9) as first:
        with directory.slot(otherwise=9) as second, directory.slot(otherwise=9) as third:
            assert [job._device(config, slot) for slot in (first, second, third)] == ["cuda:0", "cuda:1", "cuda:0"]
        with directory.slot(otherwise=9) as again:
            assert again == second
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12))
    joblib = mock.Mock(_target_="x.JoblibLauncher", n_jobs=4)
    assert [job.thread_count(config, processes=sweep._jobs_at_once(joblib, jobs)) for jobs in (2, 50)] == [6, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("env.game=pong,brekout", "Did you mean 'breakout'"),
        ("seed=0,-1", "seed=-1 is not valid"),
        ("seed=0,0", "same run"),
        ("sed=0,1", "Did you mean seed"),
        ("seed=0,1 sweep=atari6", "Did you mean atari5"),
        ("seed=0,1 resume=somewhere", "the same command resumes"),
        ("seed=[0,1", "brackets"),
        ("seed=interval(0,1)", "needs a sweeper that samples"),
        ("agent=dqn,rainbow agent.atoms=11", "only.AGENT.KEY=VALUE"),
        ("agent=dqn,rainbow only.rainbo.agent.atoms=11", "Did you mean rainbow"),
        ("seed=0,1 --seed", "Cannot read '--seed'"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_job_starts(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        train.main(["-m", *arguments.split()])
    assert not list(tmp_path.iterdir())


def test_of_processes_that_need_one_build_at_once_one_makes_it_and_all_get_it(tmp_path):
    def make():
        with (tmp_path / "builds").open("a") as log:
            log.write("one\n")
        time.sleep(0.5)  # While the others come.
        return b"built by %d" % os.getpid()

    def fetch(together, results):
        os.environ["RESIDENT_RL_CACHE"] = str(tmp_path / "cache")
        together.wait()
        results.put(CacheEntry("thing", [], make, doing="Building").get().read_bytes())

    fork = multiprocessing.get_context("fork")
    together, results = fork.Barrier(3), fork.Queue()
    processes = [fork.Process(target=fetch, args=(together, results)) for _ in range(3)]
    for process in processes:
        process.start()
    found = {results.get(timeout=60) for _ in processes}
    for process in processes:
        process.join()
    assert (tmp_path / "builds").read_text() == "one\n"
    assert len(found) == 1 and found <= {b"built by %d" % process.pid for process in processes}
