"""A wrong id, wrapper or limit is answered with its remedy."""

import gymnasium
import pytest
from gymnasium.spaces import Dict, Discrete, Text

from envs.bridge import from_gymnasium
from rl.errors import EnvError, UserError
from tests.envs.bridge.simulators import Sampled
from tests.helpers import make_trainer, small

HABITS = "tests.envs.bridge.habits"


def start(overrides):
    make_trainer(small("dqn", "env.num_envs=1", "env.max_episode_steps=null", *overrides.split(), env="gym")).iterate()


def wrapped(wrapper):
    return f"env.id=CartPole-v1 env.wrappers=[{wrapper}]"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"env.factory={HABITS}.NotGymnasium", "NotGymnasium is not a Gymnasium env.*Shimmy"),
        ("env.id=LunarLander-v2", "LunarLander-v3"),
        ("env.id=MiniWorld-Hallway-v0", "package miniworld, which is not installed"),
        ("env.id=Mine-v0", "my_package:Mine-v0"),
        ("env.id=json:Mine-v0", "json was imported, and does not register it"),
        ("env.id=CartPole-v1 env.obs_keys=[image]", "the observation is no Dict"),
        (wrapped("gymnasium.wrappers.GrayScaleObservation"), "Did you mean gymnasium.wrappers.GrayscaleObservation"),
        (wrapped("FlattenObservation"), "Did you mean gymnasium.wrappers.FlattenObservation"),
        (wrapped("{_target_:gymnasium.wrappers.FrameStackObservation,size:4}"), "It takes stack_size"),
        (wrapped("gymnasium.wrappers.GrayscaleObservation"), "The wrapper GrayscaleObservation failed|shape"),
        (wrapped("gymnasium.wrappers.vector.ClipReward"), "wraps vector envs"),
        (wrapped("gymnasium.wrappers.ClipReward") + " env.vectorization=vector", "wraps single envs"),
        ("env.id=CartPole-v1 env.num_envs=1e5", "from 1 to 16,384"),
        ("env.id=CartPole-v1 env.frame_stack=1e9", "1 to 1000"),
        ("env.id=CartPole-v1 env.transforms=[{resize:[100000,100000]}]", "each from 1 to 4096"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_message_names_the_remedy(overrides, message):
    with pytest.raises((UserError, EnvError), match=message):
        start(overrides)


def test_these_work_as_they_are():
    resize = {"_target_": "gymnasium.wrappers.ResizeObservation", "_partial_": True, "shape": [8, 6]}
    env = from_gymnasium("PongNoFrameskip-v4", wrappers=[resize], kwargs={"max_episode_steps": 1})
    obs, _ = env.reset(seed=0)
    assert obs.shape == (1, 8, 6, 3) and env.step(obs.new_zeros(1).long()).truncated


@pytest.mark.parametrize("name", ["minatar:MinAtar/Breakout-v1", "MinAtar/Breakout-v1"])
def test_an_id_that_a_plugin_registers_is_found(name, monkeypatch):
    for known in [known for known in gymnasium.registry if known.startswith("MinAtar/")]:
        monkeypatch.delitem(gymnasium.registry, known)
    assert from_gymnasium(name).single_action_space.n == 3


def test_the_refusal_of_minigrids_text_gives_a_setting_that_works():
    with pytest.raises(UserError, match=r"obs\.mission has the space MissionSpace") as refusal:
        start("env.id=MiniGrid-Empty-5x5-v0")
    line = str(refusal.value).split("'")[1]
    assert line == "env.obs_keys=[direction,image]"
    start(f"env.id=MiniGrid-Empty-5x5-v0 {line}")


def test_nested_keys_are_chosen_by_their_paths():
    space = Dict(a=Discrete(2), b=Dict(text=Text(4), c=Discrete(3), d=Discrete(4)))
    with pytest.raises(ValueError, match=r"obs_keys=\[a,b\.c,b\.d\]"):
        from_gymnasium(Sampled(space))
    with pytest.raises(ValueError, match=r"some of \['a', 'b', 'b\.text'"):
        from_gymnasium(Sampled(space), obs_keys=["c"])
    simulator = Sampled(space)
    obs, _ = from_gymnasium(simulator, obs_keys=["b.d"]).reset(seed=0)
    assert obs == {"b": {"d": simulator.shown[0]["b"]["d"]}}
