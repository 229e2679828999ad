"""One task, set up in the same way here and in ALE."""

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

import envs.atari  # noqa: F401

ID = "Resident/Breakout-v0"
STEP_LIMIT = 130
SETTINGS = {"repeat_prob": 0, "max_noop_steps": 0, "exact_resets": True, "max_episode_frames": 4 * STEP_LIMIT}


def ale_env():
    gymnasium.register_envs(ale_py)
    env = gymnasium.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
    return TimeLimit(FrameStackObservation(AtariPreprocessing(env, noop_max=0), 4), STEP_LIMIT)


def plan():
    """Return [T, 2] actions. Env 0 serves and stands still, so it loses its game. Env 1 plays until the limit."""
    actions = np.random.default_rng(0).choice([0, 0, 1, 2, 3], size=(STEP_LIMIT + 10, 2))
    actions[:, 0] = 1
    return actions


def assert_same_last_obs(ours, theirs, *, terminated):
    """A game can end before the frames that its last step would observe, and neither side then paints them."""
    frames = slice(-1 if terminated else None)
    np.testing.assert_array_equal(ours[frames], theirs[frames])
