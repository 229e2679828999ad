"""Gymnasium's normalising wrappers are saved by name, and any other through its `state_dict`."""

import io
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics, vector
from gymnasium.wrappers.utils import RunningMeanStd

from envs.bridge import from_gymnasium
from envs.bridge._carrying import bridge_of, read_wrappers, write_wrappers
from envs.cartpole import CartPoleEnv
from envs.wrappers import ClipReward
from rl.errors import EnvError, UserError
from rl.training.collector import Collector
from tests.envs.bridge.habits import Centred, Pays, SavedCentred
from tests.helpers import run_here, small

# With a discount they would also keep the return of the episode under way, which is abandoned.
ONE_STEP_REWARD, ONE_STEP_REWARDS = (
    {"_target_": kind, "gamma": 0} for kind in (NormalizeReward, vector.NormalizeReward)
)


class Keeps(gymnasium.Wrapper):
    def __init__(self, env, state=None):
        super().__init__(env)
        self.state = {"kept": state}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def through_a_file(learned):
    file = io.BytesIO()
    torch.save(learned, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def play(env, steps):
    env.reset(seed=0)
    return [env.step(torch.zeros(env.num_envs, dtype=torch.int64))[:2] for _ in range(steps)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"source": Pays, "wrappers": [SavedCentred, NormalizeObservation, ONE_STEP_REWARD]},
        {"source": Pays, "wrappers": [SavedCentred], "vectorization": "async"},
        {"source": lambda: SyncVectorEnv([Pays]), "wrappers": [vector.NormalizeObservation, ONE_STEP_REWARDS]},
    ],
    ids=["sync", "async", "vector"],
)
def test_a_new_env_with_the_stored_state_continues_as_the_old_one_does(arguments):
    with closing(from_gymnasium(**arguments)) as old, closing(from_gymnasium(**arguments)) as new:
        fresh = play(old, 10)  # One episode.
        write_wrappers(new, through_a_file(read_wrappers(old)), frozen=False)
        expected = play(old, 3)
        torch.testing.assert_close(play(new, 3), expected, rtol=0, atol=0)
    assert not torch.equal(expected[0][0], fresh[0][0])


def test_a_state_dict_comes_back_with_its_structure_and_types_and_each_env_gets_its_own():
    counts = {(np.int64(1), 2): 3, "name": "x", "rows": [np.arange(3)[::-1], (torch.ones(2), None)]}
    learned = through_a_file(read_wrappers(from_gymnasium(Keeps(Pays(), counts))))
    wrappers = [Keeps(Pays()), Keeps(Pays())]
    write_wrappers(from_gymnasium(iter(wrappers).__next__, 2), learned, frozen=True)
    first, second = (wrapper.state["kept"] for wrapper in wrappers)
    assert repr(first) == repr({(1, 2): 3, "name": "x", "rows": [np.array([2, 1, 0]), (torch.ones(2), None)]})
    assert not np.shares_memory(first["rows"][0], second["rows"][0])


def test_nothing_else_is_saved():
    env = from_gymnasium(Pays, wrappers=[Centred, RecordEpisodeStatistics])
    play(env, 3)
    assert read_wrappers(env) == []
    with pytest.warns(UserWarning, match="no longer a device env"):
        assert read_wrappers(from_gymnasium(gymnasium.vector.VectorWrapper(ClipReward(CartPoleEnv(2))))) == []


def test_a_state_that_cannot_be_stored_or_loaded_is_refused():
    with pytest.raises(ValueError, match=r"wrapper Keeps\.1 holds a Generator"):
        from_gymnasium(Keeps(Pays(), np.random.default_rng(0)))
    with pytest.raises(ValueError, match="Half must have both state_dict and load_state_dict"):
        from_gymnasium(type("Half", (gymnasium.Wrapper,), {"state_dict": dict})(Pays()))
    wrapper = Keeps(Pays())
    collector = Collector(from_gymnasium(wrapper), seed=0)
    wrapper.state = {"later": object()}
    with pytest.raises(EnvError, match="holds a object"):
        collector.state_dict()


def test_what_the_second_release_stored_of_a_wrapper_without_a_state_dict_is_loaded_and_saved_again():
    # The `env.pt` of a run with these wrappers, as that release wrote it.
    stored = torch.load(Path(__file__).with_name("data") / "env_release_2.pt", weights_only=True)["wrappers"]
    wrappers = [RecordEpisodeStatistics, Centred, NormalizeObservation, NormalizeReward]
    env = from_gymnasium(Pays, 2, kwargs={"shown": 1000}, wrappers=wrappers)
    write_wrappers(env, stored, frozen=True)
    torch.testing.assert_close(read_wrappers(env), stored, rtol=0, atol=0)
    # It stored a mean of 993.531 for Centred, of which 98% of the distance remains, and then the moments below.
    assert env.reset(seed=0)[0][0].item() == pytest.approx((0.98 * (1000 - 993.531) - 220.2852) / 62265.65**0.5, 1e-5)
    assert env.step(torch.tensor([0, 0])).reward[0].item() == pytest.approx(5 / 186.7266**0.5, 1e-5)


class Whitens(gymnasium.Wrapper):
    """Keeps its moments in a helper, as the wrapper that many projects copied from `gym` does."""

    def __init__(self, env):
        super().__init__(env)
        self.moments = RunningMeanStd(shape=env.observation_space.shape)

    def step(self, action):
        obs, *rest = self.env.step(action)
        self.moments.update(obs[None])
        return obs - self.moments.mean, *rest


class VectorCentred(gymnasium.vector.VectorObservationWrapper):
    mean = 0.0

    def observations(self, obs):
        self.mean = self.mean + 0.1 * (obs.mean() - self.mean)
        return obs - self.mean


class Differences(gymnasium.ObservationWrapper):
    last = 0.0

    def observation(self, obs):
        change, self.last = obs - self.last, obs
        return change


class Noisy(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return obs + np.random.rand() + np.random.default_rng().random()


class CentredWithin(Centred):
    def reset(self, **arguments):
        self.mean = 0.0
        return super().reset(**arguments)


def test_only_wrappers_that_learn_across_episodes_are_found_and_nothing_is_disturbed():
    wrappers = [Differences, Centred, SavedCentred, Noisy, Whitens, CentredWithin, NormalizeObservation]
    env, drawn = from_gymnasium(Pays, wrappers=wrappers), np.random.get_state()[1:3]
    assert bridge_of(env).unsaved_wrappers() == ["Whitens", "Centred"]
    assert env.get_attr("moments")[0].count < 1 and repr(np.random.get_state()[1:3]) == repr(drawn)
    batch = from_gymnasium(SyncVectorEnv([lambda: Centred(Pays())]), wrappers=[VectorCentred])
    assert bridge_of(batch).unsaved_wrappers() == ["VectorCentred", "Centred"]


def test_a_run_with_such_a_wrapper_is_refused_before_anything_is_written(tmp_path):
    settings = small("dqn", "env.id=CartPole-v1", "env.wrappers=[tests.envs.bridge.habits.Centred]", env="gym")
    with pytest.raises(UserError, match=r"Centred learns from observations.*Give it state_dict"):
        run_here(*settings, f"run_dir={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())
