"""Ids, and the training preset against the wrappers that it stands for."""

import numpy as np
import pytest
import torch

import rl
from envs.atari import AtariEnv, make_env
from envs.atari._parity import open_ale
from envs.check import check_env

PLAIN = {"repeat_prob": 0, "max_noop_steps": 0, "exact_resets": True}


def test_an_id_of_ram_gives_ram():
    env = AtariEnv("Pong-ramNoFrameskip-v4", exact_resets=True)
    assert torch.equal(env.reset(seed=0)[0][:, -1], env.ram)
    with pytest.raises(ValueError, match="observes RAM, so color_mode=gray cannot apply"):
        AtariEnv("ALE/Pong-ram-v5", color_mode="gray")


def test_the_training_preset_gives_the_raw_scores_of_whole_games_to_a_loop_and_to_a_trainer():
    training, whole = (
        make_env("qbert", preset, num_envs=3, color_mode="ram", **PLAIN) for preset in ("training", "evaluation")
    )
    training.reset(seed=0), whole.reset(seed=0)
    random, total, found, expected = torch.Generator().manual_seed(0), torch.zeros(3), [], []
    for number in range(500):
        actions = whole.sample_actions(random)
        info, step = training.step(actions).info, whole.step(actions)
        found += info["score"][info["finished"]].tolist()
        total += step.reward
        expected += total[step.terminated].tolist()
        total[step.terminated] = 0
        if number == 150:
            state = training.state_dict()
            training.reset()
            training.load_state_dict(state)
    assert found == expected and len(found) >= 3 and min(found) >= 25

    trainer = rl.make_trainer(
        make_env("qbert", "training", color_mode="ram", **PLAIN), "a2c", {"agent.rollout_steps": 450}
    )
    trainer.iterate()
    scalars = trainer.report().scalars
    assert scalars["episode/return"] >= 25 and scalars["episode/length"] > 200


@pytest.mark.parametrize("game", ["breakout", "assault"])
def test_after_a_lost_life_it_takes_the_three_steps_of_the_usual_wrappers(game):
    env, ale = make_env(game, "training", fire_reset=True, **PLAIN), open_ale(game)
    actions = ale.getMinimalActionSet()
    env.reset(seed=0)
    ale.act(1)
    score, served = 0, 0
    while not ale.game_over():
        lives = ale.lives()
        obs, _, _, _, info = env.step(torch.tensor([0]))
        score += sum(ale.act(0) for _ in range(4))
        if ale.lives() < lives and not ale.game_over():
            score += sum(ale.act(actions[action]) for action in (0, 1, 2) for _ in range(4))
            served += 1
            assert (obs == obs[:, :1]).all()
        if not ale.game_over():
            np.testing.assert_array_equal(env.unwrapped.ram[0], ale.getRAM())
        assert ale.getEpisodeFrameNumber() < 20_000
    assert served >= 3 and info["finished"] and info["score"] == score


def test_the_training_preset_can_be_captured_and_saved():
    check_env(make_env("breakout", "training", num_envs=2, fire_reset=True, **PLAIN), steps=40)


def test_the_training_preset_keeps_raw_rewards_and_marks_every_ending():
    env, ale = make_env("qbert", "training", color_mode="ram", **PLAIN), open_ale("qbert")
    down = ale.getMinimalActionSet()[3]
    env.reset(seed=0)
    raw, lost = [], 0
    while not lost:
        _, reward, terminated, _, info = env.step(torch.tensor([3]))
        raw.append(sum(ale.act(down) for _ in range(4)))
        assert (info["raw_reward"], reward, info["_final_obs"]) == (raw[-1], min(raw[-1], 1), terminated)
        np.testing.assert_array_equal(env.ram[0], ale.getRAM())
        lost = ale.lives() < 4
    assert max(raw) == 25 and terminated and not info["game_over"]


@pytest.mark.parametrize("game", ["qbert", ["qbert", "qbert"]])
def test_a_score_goes_with_a_snapshot_and_a_partial_reset_clears_only_its_own(game, device):
    env = make_env(game, "training", num_envs=2, color_mode="ram", **PLAIN)
    env.reset(seed=0)
    actions = torch.tensor([env.unwrapped.action_names.index("DOWN"), 0])
    scores = [env.step(actions).info["score"] for _ in range(90)][-1].tolist()
    assert scores[0] >= 25 and scores[1] == 0
    assert env.to(device) is env and env.sample_actions().device == env.device == device

    env.restore(env.snapshot([0]), [1])
    assert torch.equal(env.ram[0], env.ram[1])
    env.reset(options={"reset_mask": [True, False]})
    info = env.step(actions.to(device)).info
    assert (info["score"] - info["raw_reward"]).tolist() == [0, scores[0]]
