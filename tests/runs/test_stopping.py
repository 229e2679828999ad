"""Whatever stops a run saves it, and nothing replaces a result."""

import errno
import fcntl
import shlex
import shutil
import signal

import pytest
import torch

from rl import files
from rl.cli import evaluate
from rl.config.loading import load_config
from rl.errors import UserError
from rl.runs import replay_parts
from rl.runs.checkpoint import list_checkpoints
from rl.runs.run_dir import RunDir
from tests.helpers import ROOT, Forked, run_here, same_weights, saved_weights, small
from tests.runs.test_runs import newest_step, sabotage


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def handler():
    """Sets a signal's handler for one test."""
    before = {}
    yield lambda number, new: before.setdefault(number, signal.signal(number, new))
    for number, old in before.items():
        signal.signal(number, old)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGALRM", "SIGXCPU"])
def test_any_deadly_signal_saves_however_often_it_comes_unless_it_is_ignored(tmp_path, monkeypatch, handler, name):
    number = getattr(signal, name)
    sabotage(monkeypatch, 48, lambda _: [signal.raise_signal(number) for _ in range(4)])
    handler(number, signal.SIG_DFL)
    assert run_here(*small("a2c", "total_steps=96", f"run_dir={tmp_path / 'a'}")) is None
    assert newest_step(tmp_path / "a") == 48
    handler(number, signal.SIG_IGN)  # As under nohup.
    assert run_here(*small("a2c", "total_steps=96", f"run_dir={tmp_path / 'b'}"))["steps"] == 96


@pytest.mark.parametrize("kind", ["pipe", "terminal"])
def test_a_dead_pipe_or_terminal_does_not_stop_a_save(tmp_path, kind):
    (tmp_path / "start.py").write_text(
        "import os, pathlib, signal, sys, threading, time\n"
        "from rl.cli import main\n"
        f"far, near = os.{'pipe' if kind == 'pipe' else 'openpty'}()\n"
        "os.dup2(near, 1), os.dup2(near, 2)\n"
        "sys.stdout, sys.stderr = (open(n, 'w', closefd=False) for n in (1, 2))\n"
        "def hang_up():\n"
        f"    while not any(pathlib.Path({str(tmp_path)!r}).glob('run/events.*')): time.sleep(0.01)\n"
        "    os.close(far), os.kill(os.getpid(), signal.SIGINT)\n"
        "threading.Thread(target=hang_up, daemon=True).start()\n"
        "main()\n"
    )
    with Forked(
        [tmp_path / "start.py", *small("dqn", "total_steps=1e9", f"run_dir={tmp_path / 'run'}")], cwd=ROOT
    ) as process:
        process.communicate(timeout=120)
    assert process.returncode == 0 and len(list_checkpoints(tmp_path / "run/checkpoints")) == 1


def test_under_submitit_sigterm_saves_and_trains_on_and_its_own_signal_requeues(tmp_path, monkeypatch, handler):
    from submitit.core.job_environment import SignalHandler

    requeued_at = []
    submitit = SignalHandler(None, None, None)
    handler(signal.SIGTERM, submitit.bypass)
    handler(signal.SIGUSR2, lambda *_: requeued_at.append(newest_step(tmp_path)))
    sabotage(monkeypatch, 48, lambda _: signal.raise_signal(signal.SIGTERM))
    sabotage(monkeypatch, 80, lambda _: signal.raise_signal(signal.SIGUSR2))
    assert run_here(*small("a2c", f"run_dir={tmp_path}")) is None
    assert [path.name[-2:] for path in list_checkpoints(tmp_path / "checkpoints")] == ["48", "80"] and requeued_at == [
        80
    ]


@pytest.mark.parametrize("error", [ZeroDivisionError, MemoryError, OSError, SystemExit, KeyboardInterrupt])
def test_any_failure_within_an_update_saves_the_steps_before_it(tmp_path, monkeypatch, caplog, error):
    run_here(*small("dqn", "total_steps=96", f"run_dir={tmp_path / 'a'}"))

    def fail(*_):
        raise error

    sabotage(monkeypatch, 96, lambda trainer: setattr(trainer.agent, "loss", fail))
    with pytest.raises(UserError if error is MemoryError else error):
        run_here(*small("dqn", f"run_dir={tmp_path / 'b'}"))
    assert same_weights(saved_weights(tmp_path / "a"), saved_weights(tmp_path / "b"))
    assert ("has all but the replay" if error is KeyboardInterrupt else "step_000000000096 is intact") in caplog.text
    assert run_here(f"resume={tmp_path / 'b'}", "total_steps=160")["steps"] == 160


def test_an_env_that_exits_does_not_end_the_run_as_a_success(tmp_path):
    env = ["env.factory=tests.envs.bridge.habits.Spoilt", "env.kwargs.field=exit"]
    with pytest.raises(UserError, match=r"Spoilt failed with SystemExit.*step_000000000176 is intact"):
        run_here(*small("dqn", *env, f"run_dir={tmp_path}", env="gym"))


def test_when_the_replay_does_not_fit_the_disk_the_rest_is_kept_and_so_is_the_older_checkpoint(tmp_path, monkeypatch):
    def save(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    arguments = small("dqn", "total_steps=128", "checkpoint.every_steps=64", "checkpoint.keep=1")
    run_here(*arguments, f"run_dir={tmp_path / 'a'}")
    run = tmp_path / "my $run"
    kept = r"No space.*step_000000000064 is intact.*step_000000000128 has all but the replay.*weights of step 128"
    with monkeypatch.context() as patch, pytest.raises(UserError, match=kept) as failure:
        sabotage(patch, 72, lambda _: patch.setattr(replay_parts, "save_tensors", save))
        run_here(*arguments, f"run_dir={run}")
    assert same_weights(saved_weights(run), saved_weights(tmp_path / "a"))
    (remedy,) = shlex.split(str(failure.value).rpartition("resume with ")[2])
    run_here(remedy, "total_steps=96")
    assert same_weights(saved_weights(run / "earlier/step_000000000064"), saved_weights(tmp_path / "a"))
    for each in (run, tmp_path / "a"):
        run_here(f"resume={each}", "total_steps=176")
    assert same_weights(saved_weights(run), saved_weights(tmp_path / "a"))


@pytest.fixture
def finished(tmp_path):
    run_here(*small("dqn", "total_steps=64", "eval.episodes=1", f"run_dir={tmp_path}"))
    return tmp_path


@pytest.mark.parametrize("summary", ["kept", "deleted"])
def test_a_run_whose_checkpoints_were_deleted_is_not_started_again(finished, summary):
    shutil.rmtree(finished / "checkpoints")
    if summary == "deleted":
        (finished / "summary.json").unlink()
    before = contents(finished)
    for total in (64, 128):
        with pytest.raises(UserError, match=r"no checkpoint.*would replace that policy.*resident-eval"):
            run_here(f"resume={finished}", f"total_steps={total}")
    assert contents(finished) == before


def test_resuming_a_finished_run_says_so_and_changes_nothing(finished, caplog):
    caplog.set_level("INFO", "rl")
    before = contents(finished)
    assert run_here(f"resume={finished}", "optimizer.learning_rate=1") == RunDir(finished).read_summary()
    assert contents(finished) == before
    assert "Nothing is changed" in caplog.text and "optimizer.learning_rate has no effect" in caplog.text


@pytest.mark.parametrize("change", ["total_steps=128", "eval.episodes=3"])
def test_resuming_a_finished_run_keeps_its_result(finished, change):
    before = {name: (finished / name).read_bytes() for name in ("policy.pt", "env.pt", "summary.json", "config.yaml")}
    run_here(f"resume={finished}", change)
    assert (finished / "summary.json").read_bytes() != before["summary.json"]
    assert {path.name: path.read_bytes() for path in finished.glob("earlier/step_000000000064/*")} == before
    evaluate.main([str(finished / "earlier/step_000000000064"), "device=cpu", "threads=1"])


def test_a_lost_policy_is_written_again(finished):
    before = saved_weights(finished)
    (finished / "policy.pt").write_bytes(b"")
    run_here(f"resume={finished}")
    assert same_weights(saved_weights(finished), before)


def test_a_file_system_without_locks_works_with_a_warning(tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert run_here(*small("a2c", "total_steps=48", f"run_dir={tmp_path}"))["steps"] == 48
    assert "cannot be locked (Function not implemented)" in caplog.text


@pytest.mark.parametrize("format", ["this", "earlier"])
def test_every_flipped_bit_of_a_file_is_noticed_or_harmless(tmp_path, format):
    path, expected = tmp_path / "file.pt", {"a": torch.arange(1.0, 9.0)}
    (files.save_tensors if format == "this" else lambda path, data: torch.save(data, path))(path, expected)
    intact, unnoticed = path.read_bytes(), 0
    # The archive's directory, where the members' checksums do not reach.
    for place in range(intact.index(b"PK\x01\x02"), len(intact)):
        for bit in (0x01, 0x10):
            path.write_bytes(intact[:place] + bytes([intact[place] ^ bit]) + intact[place + 1 :])
            try:
                files.verify_tensors(path)
                assert same_weights(files.load_tensors(path), expected)
                unnoticed += 1
            except files.DamagedFileError:
                pass
    assert unnoticed <= 2 * len("crc32:") or format == "earlier"


def test_texts_survive_a_runs_config(tmp_path):
    config = load_config(["env=gym", "env.kwargs.a='1e3'", r"env.kwargs.b='\${HOME}'", "env.kwargs.c='010'"])
    RunDir(tmp_path).write_config(config)
    assert load_config([f"resume={tmp_path}"]).env.kwargs == {"a": "1e3", "b": "${HOME}", "c": "010"}
