"""The emulator against ALE, frame by frame."""

import ale_py
import numpy as np
import pytest
import torch

from envs.atari import AtariEnv, game_ids
from envs.atari._parity import Mismatch, compare, open_ale
from envs.atari.games.table import Game, table
from tests.envs.atari import cartridges
from tests.helpers import LONG

LONGER = {"pong", "breakout", "seaquest", "space_invaders", "qbert", "ms_pacman"}
# Just enough of the rules that ALE applies to a test cartridge.
STUB_RULES = {key: table()[cartridges.ALE_NAME][key] for key in ("score", "terminal", "lives", "start")}


def game(name):
    return Game.from_entry(table()[name])


def test_all_of_ales_games_are_there():
    assert set(ale_py.roms.get_all_rom_ids()) - set(game_ids()) == {"combat", "joust", "maze_craze", "warlords"}
    assert len(game_ids()) == 104


@pytest.mark.parametrize("name", game_ids())
def test_game_equals_ale_on_every_frame(name, monkeypatch):
    ale, rules = open_ale(name), game(name)
    monkeypatch.setattr("envs.atari._parity.open_ale", lambda *_, **__: ale)  # It is slow to load.
    assert rules.actions == [action.value for action in ale.getMinimalActionSet()]
    assert rules.legal_actions == [action.value for action in ale.getLegalActionSet()]
    assert (rules.modes, rules.difficulties) == (ale.getAvailableModes(), ale.getAvailableDifficulties())

    # The limit makes sure of a later start in games that last longer.
    frames = (2000 if LONG else 400) * (5 if name in LONGER else 1)
    played = compare(name, frames, max_episode_frames=frames * 3 // 4)
    assert played.episodes > 0
    assert played.rewards > 0 or name not in LONGER


@pytest.mark.parametrize("name", [name for name in game_ids() if len(game(name).modes + game(name).difficulties) > 2])
def test_other_modes_and_difficulties_equal_ale(name):
    rules = game(name)
    # Adventure's other modes have a test of their own.
    modes = rules.modes[:1] if name == "adventure" else rules.modes
    choices = range(max(len(modes), len(rules.difficulties)))
    # Each mode is reached through all those before it, and ALE is slow to load.
    for i in choices if LONG else choices[-1:]:
        choice = {"mode": modes[i % len(modes)], "difficulty": rules.difficulties[i % len(rules.difficulties)]}
        if name == "demon_attack" and choice["mode"] != 1:
            env = AtariEnv(name, exact_resets=True, **choice)
            assert "over as soon as it starts" in env.metadata["unscored"]
            env.reset(seed=0)
            ale = open_ale(name, **choice)
            assert ale.game_over() and env.step(torch.tensor([0])).terminated.item()
        else:
            compare(name, 60, seed=i, **choice)


@pytest.mark.parametrize("mode", [1, 2])
def test_adventure_equals_ale_when_select_is_held_as_long(mode):
    # ALE draws each press's length from its generator; the NOOP after a press takes two more draws.
    count = open_ale("adventure", mode=mode).getEpisodeFrameNumber() // 2
    draws = np.random.RandomState(0).randint(2**32, size=3 * count, dtype=np.uint32)[::3]
    presses = " ".join(f"SELECT*{2 + draw % 256} NOOP" for draw in draws)
    compare(
        "adventure", 200, mode=mode, rules={"select": [f"{presses} until ((ram[0xDD] >> 1) & 3) == mode", "RESET*4"]}
    )

    env = AtariEnv("adventure", 2, mode=mode)
    env.reset(seed=0)
    assert ((env.ram[:, 0x5D] >> 1) & 3).tolist() == [mode, mode]


@pytest.mark.parametrize("name", ["breakout", "seaquest"])
def test_sticky_actions_equal_ale_given_the_executed_ones(name):
    assert compare(name, 1500, repeat_prob=0.25).repeats > 20


@pytest.mark.parametrize("seed", range(4))
def test_random_instructions_equal_ale(tmp_path, seed):
    compare(cartridges.save(tmp_path, cartridges.random_arithmetic(seed)), 60, rules=STUB_RULES)


@pytest.mark.parametrize("seed", range(12))
def test_random_tia_writes_equal_ale(tmp_path, seed):
    image = cartridges.random_graphics(seed, lines=215 if seed % 3 else 61)
    compare(cartridges.save(tmp_path, image), 100, rules=STUB_RULES)


@pytest.mark.parametrize("seed", range(10))
def test_frames_that_stop_in_mid_line_equal_ale(tmp_path, seed):
    compare(cartridges.save(tmp_path, cartridges.frames_that_stop_in_mid_line(seed)), 300, rules=STUB_RULES)


@pytest.mark.parametrize(("seed", "translate"), [(0, True), *((seed, False) for seed in range(1, 6))])
def test_random_accesses_to_the_dpc_equal_ale(tmp_path, seed, translate):
    path, rules = cartridges.save(tmp_path, cartridges.random_dpc_accesses(seed)), STUB_RULES | {"cartridge": "DPC"}
    compare(path, 200, rules=rules, translate=translate)


def test_a_jammed_cpu_equals_ale(tmp_path):
    jam_later = [0xE6, 0x80, 0xA5, 0x80, 0x85, cartridges.COLUBK, 0xC9, 0xA0, 0xD0, 0x01, 0x02]  # when $80 reaches $A0
    image = cartridges.image([*cartridges.sync(), *jam_later, *cartridges.wait_lines(255)])
    compare(cartridges.save(tmp_path, image), 300, rules=STUB_RULES)


def test_the_comparison_notices_a_wrong_screen_and_wrong_rules():
    with pytest.raises(Mismatch, match="screen differs"):
        compare("seaquest", 10, rules={"hmove_blank": False})
    with pytest.raises(Mismatch, match="reward"):
        compare("pong", 500, rules={"score": "ram[0x8D]"})


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["pong", "seaquest", "ms_pacman", "klax", "montezuma_revenge", "robotank", "pitfall2"])
@pytest.mark.parametrize("translate", [False, True])
def test_game_on_a_gpu_equals_ale(name, translate):
    assert compare(name, 600, device="cuda", translate=translate, max_episode_frames=400).episodes > 0
