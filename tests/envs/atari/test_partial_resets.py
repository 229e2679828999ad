"""`reset_mask`: the chosen envs start as they would in a whole reset, and the others notice nothing."""

import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded

from envs.atari import AtariEnv


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize(
    ("game", "settings"),
    [("pong", {}), ("pong", {"exact_resets": True}), ("pong", {"warmup_steps": 9}), (["pong", "breakout"], {})],
)
def test_each_env_plays_as_in_a_batch_that_was_all_reset_or_not_at_all(game, settings, seed, device):
    env = AtariEnv(game, 4, device, **settings)
    mask = torch.tensor([False, True, True, False], device=device)
    actions = torch.tensor([2, 3, 2, 3], device=device)
    env.reset(seed=0)
    before = [env.step(actions) for _ in range(5)][-1]
    saved = env.snapshot()

    def played(obs, info):
        env.step(actions)
        return obs, info["lives"], torch.cat([env.snapshot([row])["states"] for row in range(4)])

    none = played(before.obs, before.info)
    env.restore(saved)
    every = played(*env.reset(seed=seed))
    env.restore(saved)
    some = played(*env.reset(seed=seed, options={"reset_mask": mask.cpu().numpy()}))
    for found, if_reset, if_not in zip(some, every, none, strict=True):
        assert torch.equal(found[mask], if_reset[mask]) and torch.equal(found[~mask], if_not[~mask])
    assert not torch.equal(every[2], none[2])


def test_the_first_reset_is_of_every_env():
    with pytest.raises(ResetNeeded, match="Leave reset_mask out"):
        AtariEnv("pong", 2, exact_resets=True).reset(options={"reset_mask": np.array([True, False])})


@pytest.mark.parametrize("game", ["pong", ["pong", "breakout"]])
def test_final_obs_has_a_mask(game, device):
    env = AtariEnv(game, 2, device, max_episode_frames=12, max_noop_steps=0, exact_resets=True)
    actions = torch.zeros(2, dtype=torch.int64, device=device)
    env.reset(seed=0)
    env.step(actions)
    env.reset(options={"reset_mask": [False, True]})
    infos = [env.step(actions).info for _ in range(4)]
    assert [info["_final_obs"].tolist() for info in infos] == [[0, 0], [1, 0], [0, 1], [0, 0]]
