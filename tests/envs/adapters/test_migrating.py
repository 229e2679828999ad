"""The snippets of docs/migrating.md run, and the two sides of a diff play the same game."""

import re
from pathlib import Path

import ale_py
import numpy as np
import pytest
import torch

PAGE = (Path(__file__).parents[3] / "docs/migrating.md").read_text()
OPTIONAL = ("envpool", "stable_baselines3", "torchrl")
STEPS, FIRE, RIGHTFIRE, LEFTFIRE, DOWNFIRE = 130, 1, 11, 12, 13


def snippets(language):
    return [
        pytest.param(code, id=section.partition("\n")[0])
        for section in PAGE.split("\n## ")
        for code in re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    ]


def side(diff, sign):
    return "\n".join(line[1:] for line in diff.splitlines() if line[:1] in (" ", sign))


def run(code):
    """Return the snippet's variables."""
    for library in OPTIONAL:
        if library in code:
            pytest.importorskip(library)
    names = {}
    exec(code, names)
    return names


def env_of(code):
    """Run a snippet only as far as it makes its env."""
    return run(re.match(r"(?s).*\nenv = [^\n]*", code)[0])["env"]


def play(env, seed, plan):
    """Yield each step's newest frames, [N, 84, 84], and rewards, [N], through the interface of the env's library."""
    if hasattr(env, "rollout"):
        env.set_seed(seed)
        state = env.reset()
        for action in plan:
            state["action"] = env.action_spec.encode(torch.full((8,), action))
            state = env.step(state)["next"]
            yield state["observation"][:, -1].numpy(), state["reward"].flatten().numpy()
        return
    if hasattr(env, "step_wait"):
        env.seed(seed)
        env.reset()
    else:
        env.reset(seed=seed)
    count = getattr(env, "num_envs", None) or (8 if hasattr(env, "send") else None)
    for action in plan:
        obs, reward, *_ = env.step(np.full(count, action) if count else action)
        stacks = np.moveaxis(obs, -1, 1) if obs.shape[-1] == 4 else obs.reshape(-1, 4, 84, 84)
        yield stacks[:, -1].copy(), np.array(reward).reshape(-1)


def test_every_snippet_is_found():
    assert len(snippets("diff")) + len(snippets("python")) == PAGE.count("```") // 2 > 0


@pytest.mark.parametrize("code", snippets("python"))
def test_a_snippet_gives_a_batch_of_tensors(code):
    names = run(code)
    obs = names.get("obs", names.get("next_obs"))
    assert (obs.shape, obs.dtype) == ((8, 4, 84, 84), torch.uint8)


@pytest.mark.parametrize("diff", snippets("diff"))
def test_the_new_lines_give_stacks_in_numpy(diff):
    obs = run(side(diff, "+"))["obs"]
    assert (obs.shape[-3:], obs.dtype) == ((4, 84, 84), np.uint8)


@pytest.mark.parametrize("diff", snippets("diff"))
@pytest.mark.filterwarnings("ignore:EnvPool seeds")
def test_the_new_lines_give_the_frames_and_rewards_of_the_old_ones(diff, monkeypatch):
    """A seed gives other no-ops on each side, so each old episode must be one that some seed gives the new env."""
    old, new = env_of(side(diff, "-")), env_of(side(diff, "+"))
    plan = np.resize(np.repeat([DOWNFIRE, DOWNFIRE, FIRE, RIGHTFIRE, DOWNFIRE, LEFTFIRE], 3), STEPS)
    if "AtariPreprocessing" in diff:
        plan[:] = DOWNFIRE  # These have sticky actions, which only a held action hides.
    unmatched_allowed = 0
    if "stable_baselines3" in diff:
        # It takes the maximum of two frames in colour, and we in gray. So ALE shows it gray in all three channels.
        monkeypatch.setattr(ale_py.AtariEnv, "_get_obs", lambda self: np.dstack([self.ale.getScreenGrayscale()] * 3))
        # Its press of FIRE takes 8 frames for our 1, so its episodes with over 23 no-ops have no counterpart here.
        unmatched_allowed = 4
    expected = list(play(old, 0, plan))
    assert sum(rewards for _, rewards in expected).all()
    unmatched = np.ones(len(expected[0][1]), bool)
    for seed in range(0, 2000, 8):
        alike = unmatched[:, None]  # [old envs, new envs]
        for (old_frames, old_rewards), (frames, rewards) in zip(expected, play(new, seed, plan), strict=True):
            same_frames = (old_frames[:, None] == frames).all(axis=(2, 3))
            alike = alike & same_frames & (old_rewards[:, None] == rewards)
            if not alike.any():
                break
        unmatched &= ~alike.any(axis=1)
        if unmatched.sum() <= unmatched_allowed:
            break
    assert unmatched.sum() <= unmatched_allowed
