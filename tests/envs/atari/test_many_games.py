"""Several games in one batch, and the pool of starts played side by side."""

import copy

import pytest
import torch

from envs.atari import AtariEnv, make_env
from envs.atari.games.roms import find_rom
from envs.atari.games.setup import Settings, Setup
from envs.atari.runtime import starts
from envs.check import check_env
from tests.helpers import CPU, LONG

GAMES = ["pong", "air_raid", "breakout"]  # The second is taller.
SETTINGS = {"max_episode_frames": 70, "max_noop_steps": 3, "translate": False}


def play(env, actions):
    return [{"obs": step.obs, "flags": torch.stack(step[1:4], 1), **step.info} for step in map(env.step, actions)]


@pytest.fixture
def env(device):
    env = AtariEnv(GAMES, 6, device, **SETTINGS)
    env.reset(seed=0)
    return env


@pytest.fixture
def actions(device):
    return torch.randint(18, (40, 6), generator=torch.Generator().manual_seed(0)).to(device)


def test_each_env_plays_as_it_would_alone(env, actions, device):
    first, steps = env.reset(seed=7)[0], play(env, actions)
    assert isinstance(env, AtariEnv) and env.single_action_space.n == 18 and any(step["flags"].any() for step in steps)
    for i in range(6):
        alone = AtariEnv(GAMES[i // 2], 1, device, full_action_space=True, **SETTINGS)
        assert torch.equal(alone.reset(seed=7 + i)[0][0], first[i])
        own = [{name: each[i : i + 1] for name, each in step.items()} for step in steps]
        torch.testing.assert_close(play(alone, actions[:, i : i + 1]), own, rtol=0, atol=0)
        assert torch.equal(alone.ram[0], env.ram[i])
        assert torch.equal(alone.render()[0], env.render()[i, : alone.render().shape[1]])


def test_a_translated_game_plays_alike_beside_an_interpreted_one(actions, device):
    interpreted, mixed = (
        AtariEnv(["pong", "air_raid"], 6, device, **SETTINGS | {"translate": each, "consoles_per_warp": 1})
        for each in (False, None)
    )
    AtariEnv("pong", 1, device, translate=True)
    interpreted.reset(seed=0), mixed.reset(seed=0)
    assert mixed._engines[0].consoles.program
    torch.testing.assert_close(play(mixed, actions), play(interpreted, actions), rtol=0, atol=0)


def test_snapshots_of_all_of_some_and_of_one(env, actions, tmp_path, device):
    play(env, actions[:9])
    torch.save(env.snapshot(), tmp_path / "all")
    some, one, ram, twin = env.snapshot([4, 0, 1]), env.snapshot(2), env.ram, copy.deepcopy(env)
    expected = play(env, actions)
    env.restore(some, [5, 1, 0])
    assert torch.equal(env.ram[[5, 1, 0]], ram[[4, 0, 1]])
    env.restore(one, [2, 3])
    assert torch.equal(env.ram[[2, 3]], ram[[2, 2]])
    AtariEnv("air_raid", 1, device, **SETTINGS).restore(one)
    fresh = AtariEnv(GAMES, 6, device, **SETTINGS)
    fresh.restore(torch.load(tmp_path / "all", weights_only=True))
    for other in (fresh, twin):
        torch.testing.assert_close(play(other, actions), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: env.step(torch.tensor([0, 0, 0, 0, 0, 18])), "out of range"),
        (lambda env: env.restore(env.snapshot([0, 2]), [1, 4]), "another game"),
        (lambda env: env.restore(env.snapshot(0), [1, 2]), "another game"),
        (lambda env: env.restore(env.snapshot([0, 2])), "holds 2 envs, for 6 slots"),
        (lambda env: env.restore({}), "no snapshot"),
        (lambda env: AtariEnv("pong", exact_resets=True).restore(env.snapshot()), "of several games"),
        (lambda env: AtariEnv(GAMES, 4), "multiple of the number of games"),
        (lambda env: AtariEnv([], 4), "multiple of the number of games"),
        (lambda env: AtariEnv(GAMES, 3, full_action_space=False), "all 18 actions"),
        (lambda env: AtariEnv(GAMES, 3, rescale=False, **SETTINGS), "differ in size"),
    ],
)
def test_misuse_changes_nothing(misuse, message):
    env = AtariEnv(GAMES, 6, **SETTINGS)
    env.reset(seed=0)
    before = env.snapshot()
    with pytest.raises(ValueError, match=message):
        misuse(env)
    torch.testing.assert_close(env.snapshot(), before, rtol=0, atol=0)


def test_it_meets_the_contract_under_the_training_preset_too():
    check_env(make_env(["freeway", "breakout"], "training", num_envs=2, fire_reset=True, **SETTINGS), steps=24)


# The second has RAM of its own that a reset draws, and the last two start otherwise each time.
@pytest.mark.parametrize("game", ["pong", "elevator_action", "assault", "berzerk"] + ["adventure", "surround"] * LONG)
def test_starts_that_are_played_side_by_side_are_those_played_in_turn(game, monkeypatch):
    setup, known, side_by_side = Setup(find_rom(game, None), Settings()), [], starts._play_side_by_side
    monkeypatch.setattr(starts, "_play_side_by_side", lambda *both: known.append(side_by_side(*both)) or known[-1])
    in_turn, at_once = (starts._play_starts(setup, CPU, width, None, 6) for width in (1, 4))
    assert torch.equal(at_once.states, in_turn.states) and torch.equal(at_once.screens, in_turn.screens)
    assert known == [6] or (game not in ("pong", "elevator_action") and known[0] >= 3)
