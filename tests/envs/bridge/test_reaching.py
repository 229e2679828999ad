"""An env's info, methods and attributes pass the bridge, in this process and in workers alike."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, vector

import rl
from envs._names import resolve
from envs.bridge import from_gymnasium
from envs.check import check_env
from envs.device.trace import Trace
from envs.wrappers import FrameStack, ToDevice
from rl.errors import UserError
from tests.envs.bridge.habits import Awkward, Talks
from tests.envs.bridge.simulators import Driving, Resident
from tests.envs.bridge.test_bridge import check_driving, zeros
from tests.helpers import curve, make_trainer, run_here, small, warmed_up

KINDS = {
    "sync": lambda: from_gymnasium(Talks, 2, wrappers=[FlattenObservation], max_episode_steps=9),
    "next-step": lambda: from_gymnasium(SyncVectorEnv([Talks] * 2), wrappers=[vector.FlattenObservation]),
}


def check_reaching(env):
    env.set_attr("level", [1, 0])
    assert env.get_attr("level") == (1, 0)
    env.set_attr("level", 0)
    assert env.call("harder", 1, name="hill") == (1, 1)
    with pytest.raises(ValueError, match="2"):
        env.set_attr("level", [1, 2, 3])
    with pytest.raises(AttributeError, match="levle"):
        env.get_attr("levle")
    env.set_attr("level", [1, 2])
    assert env.reset(seed=0)[1]["fuel_cost"].tolist() == [99, 99]
    first, last = (env.step(zeros(env)).info for _ in range(2))
    assert (first["fuel_cost"].tolist(), first["tyres"]["wear"].tolist()) == ([1, 2.5], [0.25, 0.25])
    assert (first["bonus"].tolist(), first["_bonus"].tolist()) == ([0, 7], [False, True])
    assert first["road"].tolist() == ["wet"] * 2 and "valid" not in first and not first["env_valid"].any()
    assert last["fuel_cost"].tolist() == [99, 99] and last["_final_info"].all()
    assert (first["place"].tolist(), last["final_info"]["place"].tolist()) == ([[1, 1]] * 2, [[2, 2]] * 2)


def test_info_methods_and_attributes_pass_the_bridge_and_our_wrappers():
    check_reaching(ToDevice(FrameStack(KINDS["sync"](), 2), "cpu"))
    check_env(KINDS["sync"](), steps=20)


def test_workers_take_what_this_process_takes(monkeypatch):
    # The workers do not run this line.
    monkeypatch.setitem(gymnasium.registry, "Local-v0", gymnasium.envs.registration.EnvSpec("Local-v0", Awkward))
    for vectorization in ("sync", "async"):
        with closing(from_gymnasium("Local-v0", 2, vectorization=vectorization)) as env:
            with pytest.raises(Exception, match="0 litres at home"):
                env.call("fail")
            check_reaching(env)
            env.reset(options={"reset_mask": [False, False]})
            assert [len(each) for each in env.step(zeros(env)).info["seen"]] == [1, 2]
            assert env.call("start_helper") == (0, 0)
            env.set_attr("rule", lambda: 3)
            assert env.call("rule") == (3, 3)


def test_a_worker_imports_the_files_that_this_process_did(tmp_path, monkeypatch):
    source = "from tests.envs.bridge.habits import Talks\nclass Env(Talks): level = {}"
    for level in (1, 2):
        (tmp_path / str(level)).mkdir()
        (tmp_path / str(level) / "twice.py").write_text(source.format(level))
    (tmp_path / "1" / "wraps.py").write_text("import gymnasium\nclass Plain(gymnasium.Wrapper): ...")
    monkeypatch.syspath_prepend(tmp_path / "1")
    made, wrapper = resolve("twice.Env"), resolve(f"{tmp_path}/1/wraps.py:Plain")
    monkeypatch.syspath_prepend(tmp_path / "2")
    with closing(from_gymnasium(made, wrappers=[wrapper], vectorization="async")) as env:
        assert env.get_attr("level") == (1,)


def test_a_worker_takes_tensor_actions_and_another_librarys_arrays():
    class Told(Driving):
        metadata = {"tensor_actions": True}  # noqa: RUF012

        def step(self, action):
            assert type(action).__name__ == "Tensor"
            return super().step(action)

    with closing(from_gymnasium(Told, kwargs={"wrap": lambda x: Resident(x.copy())}, vectorization="async")) as env:
        check_driving(env)


def test_a_vector_env_is_reached_through_its_wrappers_or_as_a_whole():
    env = KINDS["next-step"]()
    env.set_attr("level", [1, 3])
    assert env.call("harder", 1) == (2, 4)
    env.reset()
    assert env.step(zeros(env)).info["fuel_cost"].tolist() == [2.5, 4.5]
    whole = from_gymnasium("CartPole-v1", 2, vectorization="vector", wrappers=[vector.FlattenObservation])
    whole.set_attr("x_threshold", 0.0)
    whole.reset(seed=0)
    assert whole.get_attr("gravity") == (9.8, 9.8) and whole.step(zeros(whole)).terminated.all()


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_curve_is_the_mean_over_steps_with_each_episodes_last_and_no_resets(mode, caplog):
    env = from_gymnasium(SyncVectorEnv([Talks] * 2, autoreset_mode=mode)) if mode else from_gymnasium(Talks, 2)
    env.set_attr("level", [2, 1])
    keys = ["fuel_cost", "bonus", "tyres.wear", "fule"]
    trainer = rl.make_trainer(env, "a2c", {"agent.rollout_steps": 6, "log.info": keys})
    trainer.iterate()
    found = {tag: value for tag, value in trainer.report().scalars.items() if tag.startswith("info/")}
    assert found == {"info/fuel_cost": np.mean([2.5, 4.5, 1, 2]), "info/bonus": 7, "info/tyres.wear": 0.25}
    assert "has not yet given ['fule']" in caplog.text


def test_a_curve_of_text_is_refused():
    with pytest.raises(UserError, match="road, which is not one number"):
        rl.make_trainer(from_gymnasium(Talks), "a2c", {"log.info": ["road"]}).iterate()


class Curriculum(rl.Callback):
    def on_log(self, run, scalars):
        run.env.call("harder", 1)


def test_a_callback_raises_the_level_and_the_curve_shows_it(tmp_path):
    env = ["env.factory=tests.envs.bridge.habits.Talks", "env.frame_stack=2", "log.info=[fuel_cost]"]
    settings = [*env, f"callbacks=[{__name__}.Curriculum]", "total_steps=32", "log.every_steps=16"]
    run_here(*small("a2c", *settings, env="gym"), f"run_dir={tmp_path}")
    assert curve(tmp_path, "info/fuel_cost") == [(16, 1.5), (32, 3.5)]


def test_a_curve_and_a_tally_on_the_device_can_be_captured():
    settings = ["env.wrappers=[envs.wrappers.ClipReward]", "log.info=[lives]", "env.game=breakout"]
    trainer = warmed_up(make_trainer(small("a2c", *settings, "env.exact_resets=true", env="atari")))
    check_env(trainer.env, steps=4)
    with Trace():
        trainer.iterate()
    assert trainer.report().scalars["info/lives"] == 5
