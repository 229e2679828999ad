"""A wrong id, wrapper or limit is answered with its remedy."""

import pytest

from envs.bridge import from_gymnasium
from rl.errors import EnvError, UserError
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
        ("env.id=MinAtar/Breakout-v1", "env.factory=minatar.gym.BaseEnv"),
        ("env.id=Mine-v0", "my_package:Mine-v0"),
        ("env.id=json:Mine-v0", "my_package:Mine-v0"),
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
