"""The registered envs against Gymnasium's own vector envs over ALE, and under its wrappers."""

import ale_py
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import AtariPreprocessing, vector
from numpy.testing import assert_array_equal

from envs.atari import AtariEnv
from tests.envs.adapters.peers import ID, SETTINGS, ale_env, assert_same_last_obs, plan

SHORT = {"max_noop_steps": 0, "exact_resets": True, "max_episode_frames": 20}


@pytest.mark.filterwarnings("error")
def test_the_single_env_passes_gymnasiums_check():
    env = gymnasium.make("Resident/Seaquest-v0", render_mode="rgb_array")
    assert check_env(env.unwrapped) is None


def test_without_preprocessing_the_single_env_is_ales():
    gymnasium.register_envs(ale_py)
    theirs = gymnasium.make("ALE/Breakout-v5", frameskip=1, repeat_action_probability=0.0)
    ours = gymnasium.make(ID, frameskip=1, frame_stack=None, color_mode="rgb", rescale=False, **SETTINGS)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    terminated = False
    while not terminated:
        obs, *outcome, info = ours.step(1)
        expected_obs, reward, terminated, truncated, expected_info = theirs.step(1)
        assert np.array_equal(obs, expected_obs)
        assert (*outcome, info["lives"]) == (reward, terminated, truncated, expected_info["lives"])
    assert [type(value) for value in (obs, *outcome, info["lives"])] == [np.ndarray, float, bool, bool, int]
    assert_array_equal(ours.unwrapped.ram, theirs.unwrapped.ale.getRAM())
    with pytest.raises(ResetNeeded):
        ours.step(0)
    assert_array_equal(ours.reset()[0], theirs.reset()[0])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_equals_gymnasiums_over_ale(mode, device):
    ours = gymnasium.make_vec(ID, 2, autoreset_mode=mode.value, to_numpy=True, device=device, **SETTINGS)
    theirs = SyncVectorEnv([ale_env] * 2, autoreset_mode=mode)
    assert ours.autoreset_mode is ours.metadata["autoreset_mode"] is mode
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    endings = []
    for actions in plan():
        obs, *outcome, info = ours.step(actions)
        expected_obs, reward, terminated, truncated, expected_info = theirs.step(actions)
        ended = terminated | truncated
        assert_array_equal([*outcome, info["lives"]], [reward, terminated, truncated, expected_info["lives"]])
        for row in range(2):
            is_last = terminated[row] and mode is not AutoresetMode.SAME_STEP
            assert_same_last_obs(obs[row], expected_obs[row], terminated=is_last)
        endings += terminated[ended].tolist()
        if ended.any() and mode is AutoresetMode.SAME_STEP:
            assert_array_equal(info["_final_obs"], expected_info["_final_obs"])
            assert_array_equal(info["final_info"]["lives"][ended], expected_info["final_info"]["lives"][ended])
            for row in np.flatnonzero(ended):
                final = info["final_obs"][row], expected_info["final_obs"][row]
                assert_same_last_obs(*final, terminated=terminated[row])
        if ended.any() and mode is AutoresetMode.DISABLED:
            assert_array_equal(*(env.reset(options={"reset_mask": ended})[0] for env in (ours, theirs)))
    assert endings == [True, False]


@pytest.mark.parametrize("game", ["breakout", ["breakout", "pong"]])
def test_the_step_that_resets_changes_no_later_episode(game):
    """With sticky actions and random starts, next-step autoreset plays the episodes of the plain env."""
    settings = {"game": game, "max_episode_frames": 50}
    plain = gymnasium.make_vec(ID, 2, **settings)
    waiting = gymnasium.make_vec(ID, 2, autoreset_mode="NextStep", **settings)
    assert isinstance(plain, AtariEnv)
    plain.reset(seed=0), waiting.reset(seed=0)
    actions, expected, found = torch.tensor([2, 3]), [[], []], [[], []]
    for _ in range(40):
        step, obs = plain.step(actions), waiting.step(actions)[0]
        for row in range(2):
            expected[row] += [step.info["final_obs"][row]] * int(step.truncated[row]) + [step.obs[row]]
            found[row].append(obs[row])
    for row in range(2):
        assert len(expected[row]) >= 43
        assert torch.equal(torch.stack(found[row]), torch.stack(expected[row][:40]))


def test_gymnasiums_vector_wrappers_apply():
    settings = {"autoreset_mode": "NextStep", "to_numpy": True, "frame_stack": None, "color_mode": "rgb"}
    bare, env = (gymnasium.make_vec(ID, 2, **settings, **SHORT) for _ in range(2))
    env = vector.ResizeObservation(vector.RecordEpisodeStatistics(env), (42, 42))
    env = vector.DictInfoToList(vector.NormalizeReward(vector.FlattenObservation(env)))
    bare.reset(seed=0), env.reset(seed=0)
    lengths = []
    for _ in range(12):
        obs, *_, infos = env.step(np.array([1, 2]))
        halved = bare.step(np.array([1, 2]))[0].reshape(2, 42, 2, 42, 2, 3).mean(axis=(2, 4))
        np.testing.assert_allclose(obs, halved.reshape(2, -1), atol=0.5)
        lengths += [info["episode"]["l"] for info in infos if "episode" in info]
    assert lengths == [5] * 4  # 20 frames each, and a step between them that resets.


def test_a_snapshot_remembers_that_an_env_waits_for_its_reset():
    env = gymnasium.make_vec(ID, 2, autoreset_mode="NextStep", to_numpy=True, **SHORT)
    first, _ = env.reset(seed=0)
    last = [env.step(env.sample_actions()) for _ in range(5)][-1][0]
    saved = env.snapshot([0])
    env.reset(seed=0)
    assert_array_equal(env.restore(saved, [1]), [first[0], last[0]])
    obs = env.step(np.array([2, 2]))[0]
    assert [(stack == stack[0]).all() for stack in obs] == [False, True]


def step_past_the_end():
    env = gymnasium.make_vec(ID, 2, autoreset_mode="Disabled", **SHORT)
    env.reset()
    for _ in range(6):
        env.step(env.sample_actions())


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: gymnasium.make_vec(ID, 2, autoreset_mode="next"), ValueError, "NextStep"),
        (lambda: gymnasium.make_vec(ID, 2, stack_num=4), TypeError, "Write frame_stack"),
        (lambda: gymnasium.make(ID, repeat_action_probability=0), TypeError, "Write repeat_prob"),
        (lambda: gymnasium.make(ID, num_envs=2), TypeError, "make_vec"),
        (lambda: gymnasium.make(ID, **SHORT).unwrapped.step(0.5), ValueError, "one integer"),
        (lambda: gymnasium.make(ID, **SHORT).reset(options={"level": 2}), ValueError, "no options"),
        (lambda: AtariPreprocessing(gymnasium.make(ID, **SHORT), frame_skip=1), AttributeError, "those wrappers out"),
        (step_past_the_end, ResetNeeded, r"envs \[0, 1\] have ended.*reset_mask"),
    ],
)
def test_misuse_is_refused_with_a_remedy(act, error, message):
    with pytest.raises(error, match=message):
        act()
