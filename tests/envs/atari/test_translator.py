"""Translated code against the interpreter, and against ALE."""

import re

import numpy as np
import pytest
import torch

from envs.atari import AtariEnv, game_ids, translator
from envs.atari._parity import compare
from envs.atari.games.cartridges import CARTRIDGES
from envs.atari.kernel.layout import SITES, Phase, Region, Site
from envs.atari.kernel.sources import PROFILER, Program
from envs.atari.runtime import profiling, translations
from envs.atari.translator.analyse import MAX_UNCHECKED_CYCLES, analyse
from envs.atari.translator.decode import Image, Place
from tests.envs.atari import cartridges, programs
from tests.envs.atari.fuzz import random_rom
from tests.helpers import LONG

NO_PROFILE = np.zeros(SITES, np.dtype(Site))


def counts(env, program, steps):
    """Return how often each offset is interpreted under `program`. The env is left as it was."""
    start, consoles = env.snapshot(), env._engines[0].consoles
    consoles.program, notes = program, profiling.blank_notes(consoles)
    for actions in torch.randint(len(env.action_names), (steps, env.num_envs), generator=torch.Generator()):
        consoles.run(Phase.PLAY, actions=actions, profile=notes)
    consoles.program = None
    env.restore(start)
    return profiling.merge(notes)["count"].astype(np.int64)


def started(folder, content, kind):
    env = programs.make_env(folder, content, kind)
    env.reset(seed=0)
    programs.scramble(env, 0, share=0)
    return env


@pytest.mark.parametrize("seed", range(5 if LONG else 1))
def test_every_opcode_runs_translated_and_equals_the_interpreter(tmp_path, seed):
    content, starts = programs.random_program("4K", seed, every_opcode=True)
    env = started(tmp_path, content, "4K")
    program = programs.misinformed_program(env, starts, seed)
    translated = counts(env, PROFILER, 40) - counts(env, program, 40)
    assert {content[offset] for offset in np.flatnonzero(translated)} == set(programs.RUNNABLE)
    programs.assert_plays_as_the_interpreter(env, program, 40)


@pytest.mark.parametrize("seed", range(8 if LONG else 1))
@pytest.mark.parametrize("kind", CARTRIDGES if LONG else ["F6SC", "E0", "FE", "DPC"])
def test_random_programs_equal_the_interpreter_from_any_snapshot(tmp_path, kind, seed):
    content, starts = programs.random_program(kind, seed)
    env = started(tmp_path, content, kind)
    program = programs.misinformed_program(env, starts, seed)
    assert counts(env, program, 20).sum() < counts(env, PROFILER, 20).sum() / 2
    programs.assert_plays_as_the_interpreter(env, program, 60)
    sound = env.snapshot()
    for noise in range(20):
        env.restore(sound)
        programs.scramble(env, noise, share=0.03)
        programs.assert_plays_as_the_interpreter(env, program, 3)


def test_polls_overruns_and_unfinished_frames_equal_the_interpreter_and_a_planted_fault_does_not(tmp_path):
    env = started(tmp_path, programs.awkward_frames(), "4K")
    program = translations.Translation(env._engines[0].setup.rom, env.device).translate()
    assert program.source.count("skip_timer_poll") == 5
    programs.assert_plays_as_the_interpreter(env, program, 100)

    unchecked = program.source.replace(f"MAX_UNCHECKED_CYCLES = {MAX_UNCHECKED_CYCLES}", "MAX_UNCHECKED_CYCLES = 0")
    with pytest.raises(AssertionError, match="differ at step"):
        programs.assert_plays_as_the_interpreter(env, Program("a fault", unchecked), 100)


@pytest.mark.parametrize("game", game_ids() if LONG else ["pong", "seaquest", "montezuma_revenge"])
def test_a_translated_game_equals_ale_and_the_interpreter(game):
    assert compare(game, 1000, translate=True, max_episode_frames=700).episodes > 0
    env = AtariEnv(game, 4, max_episode_frames=600, translate=False, num_threads=1)
    env.reset(seed=1)
    program = translations.Translation(env._engines[0].setup.rom, env.device).translate()
    programs.assert_plays_as_the_interpreter(env, program, 200)
    # Some games run code in RAM, or at the edge of a bank.
    most = 0.25 if LONG else 0.02
    assert counts(env, program, 20).sum() < most * counts(env, PROFILER, 20).sum()


@pytest.mark.parametrize("kind", CARTRIDGES)
def test_any_bytes_and_any_profile_can_be_translated(kind):
    random = np.random.default_rng(0)
    for lively in (False, True):
        content = random_rom(random, CARTRIDGES[kind].sizes[-1], lively=lively)
        sites = NO_PROFILE.copy()
        for offset in random.integers(len(Image(content, kind).bytes), size=100):
            sites[offset] = (5, random.integers(64), 1, 1 << 60 + int(offset) // 1024 % 4, random.integers(2**63))
        assert translator.translate(content, kind, sites, 1).count("m.tick(") > 20


def plan(code, kind="4K", others=b""):
    return analyse(Image(others + cartridges.image(code), kind), NO_PROFILE, 1)


def test_without_a_profile_it_follows_branches_and_calls_and_stops_at_data():
    code = [0xD0, 4, 0xA9, 0, 0xFF, 0xFF, 0x20, 0x0A, 0xF0, 0xE8, 0x60]  # BNE +4; data; JSR $F00A; INX; RTS
    statements = plan(code)
    assert [place.pc for place in statements] == [0xF000, 0xF006, 0xF009, 0xF00A]
    assert [place.pc for place, each in statements.items() if each.is_entry] == [0xF000, 0xF009]


def test_code_whose_fetches_clock_a_dpc_is_translated_and_counts_them():
    source = translator.translate(cartridges.random_dpc_accesses(0), "DPC", NO_PROFILE, 1)
    # Each byte from $FC0 to the end of the last jump, at $FF2.
    assert sum(map(int, re.findall(r"dpc_clocks \+= (\d)", source))) == 0xFF3 - 0xFC0


def test_it_follows_a_switch_of_banks():
    other = bytes([0, 0, 0, 0xE8, 0x4C, 0x03, 0xF0]).ljust(4096, b"\0")  # $F003: INX; JMP $F003
    statements = plan([0xAD, 0xF8, 0xFF], "F8", other)  # LDA $FFF8, which the interpreter runs
    assert list(statements) == [Place(3, 0xF003), Place(4, 0xF004)]
    assert statements[Place(3, 0xF003)].is_entry and statements[Place(3, 0xF003)].checks_deadline


def test_it_finds_a_routine_that_only_a_computed_jump_reaches():
    routine = [0xA5, 0x80, 0x69, 1, 0x85, 0x80, 0xE8, 0xC8, 0x60]
    assert plan([0x6C, 0x80, 0x00, 0xFF, *routine])[Place(4, 0xF004)].is_entry
    assert Place(4, 0xF004) not in plan([0x4C, 0x00, 0xF0, 0xFF, *routine])


def test_the_profile_notes_counts_regions_registers_and_computed_jumps(tmp_path):
    # LDX #1; loop: STA COLUP0,X; DEX; BPL loop; LDA $F000,X; a jump through $F0
    code = [0xA2, 1, 0x95, 0x06, 0xCA, 0x10, 0xFB, 0xBD, 0x00, 0xF0]
    code += [*programs.turning_piece(0x6C, 0xF000 + len(code)), *cartridges.sync(), *cartridges.wait_lines(255)]
    env = programs.make_env(tmp_path, cartridges.image(code), "4K")
    sites, _ = profiling.profile(env._engines[0].setup.rom, env.device, 1, steps=2)
    assert sites["count"][2] == 2 * sites["count"][0] > 0 == sites["count"][1]
    assert (sites["regions"][2], sites["registers"][2], sites["regions"][7]) == (Region.TIA, 0b11 << 6, Region.ROM)
    assert sites["jumped_to"][[7, 21]].tolist() == [0, 1]
    assert sites["windows"][0] == 1 << 60
