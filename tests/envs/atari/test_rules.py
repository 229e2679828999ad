"""Game rules and cartridge types, the table's and a user's own."""

import numpy as np
import pytest
import torch

from envs.atari import AtariEnv, game_ids
from envs.atari._parity import open_ale
from envs.atari.games.cartridges import guess_cartridge
from envs.atari.games.roms import find_rom
from envs.atari.games.table import table
from envs.atari.kernel.layout import Phase
from tests.envs.atari import cartridges
from tests.envs.atari.cartridges import image, sync, wait_lines

PLAIN = {"repeat_prob": 0, "max_noop_steps": 0, "exact_resets": True, "frameskip": 1}
IDLE = image([*sync(), *wait_lines(255)])
COUNTER = image([*sync(), 0xE6, 0x80, *wait_lines(255)])  # INC $80


@pytest.mark.parametrize("name", game_ids())
def test_rules_equal_ales_on_ram_that_random_play_never_reaches(name):
    env, ale = AtariEnv(name, color_mode="ram", **PLAIN), open_ale(name)
    if name == "asterix":
        env = AtariEnv(name, color_mode="ram", rules={"reward": "change"}, **PLAIN)
    env.reset(seed=0)
    # The bytes that the rules read, and the constants that they hold them against.
    terms = env._engines[0].setup.script.terms
    addresses = sorted({argument - 0x80 for kind, argument in terms if kind.name.endswith("RAM") and argument < 0x100})
    values = [argument & 0xFF for kind, argument in terms if kind.name == "CONSTANT"]
    random, ram = np.random.default_rng(0), env._engines[0].consoles.field("console.ram")[0]
    for _ in range(40):
        for address in random.choice(addresses, 2):
            ram[address] = value = int(random.choice([*values, *random.integers(256, size=len(values))]))
            ale.setRAM(int(address), value)
        result = env._engines[0].consoles.run(Phase.PLAY, actions=torch.tensor([0]))
        reward = ale.act(env._engines[0].setup.actions[0])
        found = tuple(result[key].item() for key in ("reward", "terminated", "lives"))
        assert found == (np.float32(reward), ale.game_over(), ale.lives())
        if ale.game_over():
            env.reset(), ale.reset_game()


def test_every_cartridges_type_is_guessed_from_its_bytes():
    guessed = {name: guess_cartridge(find_rom(name, None).image) for name in game_ids()}
    assert guessed == {name: entry["cartridge"] for name, entry in table().items()}


def test_a_rom_of_ones_own_pays_nothing_without_rules_and_as_they_say_with_them(tmp_path):
    path = tmp_path / "Air Raid (copy).a26"
    image = bytearray(find_rom("air_raid", None).image)
    image[-6] ^= 1  # The vector of an interrupt for which the console has no pin.
    path.write_bytes(image)
    envs = [AtariEnv(path), AtariEnv(str(path), rules="air_raid"), AtariEnv("air_raid")]
    totals, actions = [], np.random.default_rng(0).integers(6, size=200).repeat(3)
    for env in envs:
        env.reset(seed=0)
        totals.append(sum(env.step(torch.tensor([action])).reward.item() for action in actions))
        assert env.render().shape == (1, 250, 160, 3)
    assert totals[0] == 0 < totals[1] == totals[2]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_rules_from_a_file(tmp_path, encoding, newline):
    text = 'let.frames = "old.frames + 1"\nscore = "3 * frames"\nterminal = "frames == 9"\nlives = "20 - frames"\n'
    (tmp_path / "rules.toml").write_text(text, encoding=encoding, newline=newline)
    env = AtariEnv(cartridges.save(tmp_path, COUNTER), rules=tmp_path / "rules.toml", **PLAIN)
    # The rules see the start's last four frames.
    assert env.reset(seed=0)[1]["lives"].item() == 16
    steps = [env.step(torch.tensor([0])) for _ in range(5)]
    assert [(step.reward.item(), step.terminated.item()) for step in steps] == [(3, False)] * 4 + [(3, True)]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("bcd(0x81, 0x82)", 12 * 100 + 10 * 15 + 10),
        ("signed(ram[0x82]) * -2", 12),
        ("blank(ram[0x82] & 15) + blank(ram[0x82] >> 4)", 15),
        ("ram[0x82] // 7 - ram[0x82] % 7", 35 - 5),
        ("min(ram[0x81], 3) + max(ram[0x81], 3)", 21),
        ("5 if ram[0x81] > 17 and ram[0x81] >= 18 else 6", 5),
        ("(ram[0x81] < 18 or ram[0x81] != 18) + 2 * (ram[0x81] <= 18)", 2),
        ("sum(10**i * ram[0x81 + i] for i in range(3) if i != 2)", 18 + 2500),
        ("7 // (ram[0x81] - 18)", 0),
    ],
)
def test_expressions(tmp_path, expression, value):
    env = AtariEnv(cartridges.save(tmp_path, IDLE), rules={"reward": expression}, **PLAIN)
    env.reset(seed=0)
    env._engines[0].consoles.field("console.ram")[0, 1:3] = torch.tensor([0x12, 0xFA])
    assert env.step(torch.tensor([0])).reward.item() == value


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"scor": "1"}, "Unknown key 'scor'.*score"),
        ({"score": 1}, "'score' must be of type str"),
        ({"score": "ram[5]"}, "RAM is at 0x80"),
        ({"score": "ram[ram[0x80]]"}, "must be a constant"),
        ({"score": "lives"}, "not yet computed"),
        ({"score": "1 +"}, "not valid"),
        ({"score": "open('x')"}, "not supported"),
        ({"score": "1 // 0"}, "not valid"),
        ({"score": "10**20"}, "32 bits"),
        ({"score": "ram[0x80] + (" * 20 + "1" + ")" * 20}, "nested too deeply"),
        ({"score": "sum(ram[0x80] for i in range(4000))"}, "too long"),
        ({"let": {"score": "1"}}, "may `let`"),
        ({"init": {"bonus": 1}}, "none of their variables"),
        ({"height": 400}, "'height' takes 100 to 256"),
        ({"actions": [18]}, "'actions' takes 0 to 17"),
        ({"actions": [0] * 30}, "too long"),
        ({"cartridge": "F8"}, "4096 bytes cannot be a 'F8'.*4K"),
        ({"start": "JUMP"}, "no input"),
        ({"select": ["SELECT until 0"], "height": 100}, "never comes true"),
        ("missing.toml", "cannot be read"),
    ],
)
def test_bad_rules_are_refused(tmp_path, rules, message):
    with pytest.raises(ValueError, match=message):
        AtariEnv(cartridges.save(tmp_path, IDLE), rules=rules, color_mode="ram")
