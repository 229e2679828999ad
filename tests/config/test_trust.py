"""A run stores no secret, runs nobody else's code unasked, and finds its own code from anywhere."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

import rl
from envs.cartpole import CartPoleEnv
from rl.cli import evaluate, report, train
from rl.config.loading import load_config
from rl.errors import UserError
from tests.helpers import run_here, small

ENV = """
import os, gymnasium, rl

class Env(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, header=None, size=None):
        assert header in (None, "Bearer " + os.environ.get("MY_TOKEN", "")) and size in (None, 3)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, REWARD, True, False, {}

class Mine(rl.A2CAgent):
    def __init__(self, context, *, key: str = "", size: int = 0, **rest):
        assert (key, size) == (os.environ["MY_TOKEN"], 3)
        super().__init__(context, **rest)

class Call(rl.Callback):
    def __init__(self, key):
        assert key == os.environ["MY_TOKEN"]
"""
TINY = small("a2c", "total_steps=48", "eval.episodes=1", "run_dir=run", env="gym")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder, reward in (("easy", 1), ("hard", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "task.py").write_text(ENV.replace("REWARD", str(reward)))
    monkeypatch.chdir(tmp_path / "easy")
    monkeypatch.setattr(sys, "path", [*filter(os.path.isabs, sys.path), str(tmp_path / "easy")])
    monkeypatch.setenv("MY_TOKEN", "first-secret")
    monkeypatch.setenv("SIZE", "3")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield
    sys.modules.pop("task", None)


def holding(text):
    return [file for file in Path().rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def test_a_token_reaches_the_users_code_and_no_file_and_may_change_on_resume(monkeypatch, capsys, caplog):
    caplog.set_level("INFO", "rl")
    arguments = [*TINY, "agent=task.py:Mine", "env.factory=task.py:Env", "+token=${oc.env:MY_TOKEN}"]
    arguments += ["env.kwargs.header='Bearer ${token}'", "env.kwargs.size='${oc.decode:${oc.env:SIZE}}'"]
    arguments += ["agent.key=${oc.env:MY_TOKEN}", "agent.size=${oc.env:SIZE}", "seed=${oc.env:SIZE}"]
    arguments += ["callbacks=[{_target_:task.py:Call,key:${oc.env:MY_TOKEN}}]"]
    run_here(*arguments)
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert stored["env"]["kwargs"]["header"] == "Bearer ${oc.env:MY_TOKEN}"
    assert (stored["seed"], stored["agent"]["size"]) == (3, 3)
    monkeypatch.setenv("MY_TOKEN", "second-secret")
    assert run_here(*arguments, "resume=run", "total_steps=64")["steps"] == 64
    assert run_here("resume=run", "total_steps=80")["steps"] == 80
    evaluate.main(["run", "device=cpu"])
    report.main(["run"])
    train.main(["resume=run", "--cfg"])
    assert holding("MY_TOKEN") and not holding("-secret")
    assert "-secret" not in caplog.text + capsys.readouterr().out
    monkeypatch.delenv("MY_TOKEN")
    with pytest.raises(UserError, match=r"MY_TOKEN.*Set the variable"):
        run_here("resume=run", "total_steps=96")


def test_a_token_in_a_users_own_hydra_config_is_not_stored():
    own = {"total_steps": "${length}", "run_dir": "run", "eval": {"episodes": 0}}
    own["callbacks"] = [{"_target_": "task.py:Call", "key": "${oc.env:MY_TOKEN}"}]
    rl.train(CartPoleEnv(4), "a2c", OmegaConf.create({"length": 32, "rl": own}).rl)
    assert holding("MY_TOKEN") and not holding("-secret")


def test_a_token_that_an_earlier_release_stored_is_not_printed_and_its_run_resumes(monkeypatch):
    run_here(*TINY, "env.factory=task.py:Env", "env.kwargs.header=Bearer first-secret")
    again = ["resume=run", "env.kwargs.header='Bearer ${oc.env:MY_TOKEN}'"]
    assert load_config(again).env.kwargs == {"header": "Bearer ${oc.env:MY_TOKEN}"}
    monkeypatch.setenv("MY_TOKEN", "second-secret")
    with pytest.raises(UserError, match="trained with another value") as refusal:
        load_config(again)
    assert "-secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("env.factory", "os.mkdir", "os.mkdir"),
        ("env.id", "planted:CartPole-v1", "planted:CartPole-v1"),
        ("env.wrappers", [{"_target_": "planted.Wrapper"}], "planted.Wrapper"),
        ("env.wrappers", ["gymnasium.wrappers.RecordVideo"], "RecordVideo"),
        ("agent._target_", "planted.py:Agent", "planted.py:Agent"),
        ("agent.search_path", "run", "run"),
        ("network.encoder._target_", "planted.Encoder", "planted.Encoder"),
        ("callbacks", ["planted.Callback"], "planted.Callback"),
        ("log.wandb.dir", "elsewhere", "log.wandb.dir=elsewhere"),
        ("init_from", "${oc.env:MY_TOKEN}", "oc.env:MY_TOKEN"),
        ("env.kwargs.key", r"\\${ oc.env:MY_TOKEN}", "oc.env:MY_TOKEN"),
    ],
)
def test_a_received_run_that_names_code_or_a_variable_is_refused_by_name(key, value, named):
    Path("planted.py").write_text("open('ran', 'w')")
    Path("run").mkdir()
    settings = OmegaConf.create(load_config(["env=gym", "env.id=CartPole-v1", "trust_code=true"]).as_dict())
    OmegaConf.update(settings, key, value)
    Path("run/config.yaml").write_text("format: 4\n" + OmegaConf.to_yaml(settings))
    for opening in (
        lambda: evaluate.main(["run"]),
        lambda: rl.load_policy("run", CartPoleEnv(1)),
        lambda: train.main(["resume=run", "--cfg"]),
        lambda: load_config(["config=run/config.yaml"]),
    ):
        with pytest.raises(UserError, match=f"would run or read .*{named}.*trust_code=true"):
            opening()
    assert not Path("ran").exists()


def test_ones_own_run_opens_when_moved_and_anothers_with_consent(tmp_path, monkeypatch, capsys):
    arguments = [*TINY, "env.factory=task.py:Env"]
    run_here(*arguments)
    run_here(*TINY, "env.id=CartPole-v1", "env.wrappers=[gymnasium.wrappers.FlattenObservation]", "run_dir=plain")
    shutil.move("run", "moved")
    evaluate.main(["moved", "device=cpu"])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(UserError, match=r"task.py:Env"):
        evaluate.main(["moved", "device=cpu"])
    evaluate.main(["moved", "device=cpu", "trust_code=true"])
    evaluate.main(["plain", "device=cpu"])
    assert capsys.readouterr().out.count("Score:") == 3
    assert run_here(*arguments, "run_dir=null", "resume=moved", "total_steps=64")["steps"] == 64


@pytest.mark.parametrize(("factory", "workers"), [("task.py:Env", "sync"), ("task.Env", "async")])
def test_a_run_scores_its_own_code_from_another_folder(tmp_path, monkeypatch, capsys, factory, workers):
    def score(*arguments):
        sys.modules.pop("task", None)
        evaluate.main([str(tmp_path / "run"), "device=cpu", f"env.vectorization={workers}", *arguments])
        return float(capsys.readouterr().out.partition("Score: ")[2].split()[0])

    run_here(*TINY, f"env.factory={factory}", f"run_dir={tmp_path / 'run'}")
    assert json.loads((tmp_path / "run/summary.json").read_text())["eval_return"] == 1
    monkeypatch.chdir(tmp_path / "hard")
    sys.path[-1:] = [str(tmp_path / "hard")]
    sys.path[:] = [each for each in sys.path if each != str(tmp_path / "easy")]
    assert score() == 1
    if workers == "sync":
        assert score(f"env.factory={factory}") == 2
        (tmp_path / "easy").rename(tmp_path / "renamed")
        with pytest.raises(UserError, match="search_path=DIR"):
            score()
        assert score(f"search_path={tmp_path / 'renamed'}") == 1
        monkeypatch.chdir(tmp_path / "renamed")
        assert score() == 1


def test_interpolations_that_would_never_end_are_refused_at_once():
    nested = [f"+k{level}=" + f"${{k{level - 1}}}" * 10 for level in range(1, 10)]
    with pytest.raises(UserError, match="expand over 10,000 times"):
        load_config(["+k0=x", *nested, "notes=${k9}"])
    assert load_config(["+k0=x", *nested[:2]]).extras["k2"] == "x" * 100
