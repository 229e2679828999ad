"""Seeded random programs for the translator, and a way to play one both translated and interpreted."""

from contextlib import nullcontext

import numpy as np
import torch

from envs.atari import AtariEnv, translator
from envs.atari.games.cartridges import CARTRIDGES
from envs.atari.kernel.layout import STATE_FIELDS
from envs.atari.kernel.sources import Program
from envs.atari.runtime import profiling
from envs.atari.translator.decode import OPCODES
from tests.envs.atari.cartridges import VBLANK, WSYNC, image, store, sync, wait_lines

JUMPS = {"JMP", "JSR", "RTS", "RTI", "BRK"}
RUNNABLE = [opcode for opcode, (operation, _, _) in OPCODES.items() if operation != "JAM"]
STRAIGHT = [opcode for opcode in RUNNABLE if OPCODES[opcode][0] not in JUMPS and OPCODES[opcode][1] != "REL"]
TURNING = [opcode for opcode in RUNNABLE if opcode not in STRAIGHT]
START = 0x100  # Past a cartridge's chip.
NOP, RESET_STACK = 0xEA, [0xA2, 0xFF, 0x9A]  # LDX #$FF; TXS
SUBROUTINES = [0xE6, 0x81, 0x60, 0xE6, 0x82, 0x40]  # INC $81; RTS, and for BRK: INC $82; RTI
SUBROUTINES_AT = 0xFFA0


def word(address):
    return [address & 0xFF, address >> 8]


def any_address(random, kind):
    """Return an address of a random chip, often in a mirror or near its edge."""
    hotspots = min(CARTRIDGES[kind].first_hotspot, 0xFF0)
    first, count = [(0x80, 128), (0, 64), (0x280, 32), (0x1000, 256), (0x1000, 4096), (0x1000 + hotspots, 8)][
        random.integers(6)
    ]
    return first + int(random.integers(count)) + 0x2000 * int(random.integers(8))


def straight_piece(random, opcode, address):
    """Load an index, run `opcode`, and fold its result and flags into RAM. Every such piece has the same layout."""
    mode, cell = OPCODES[opcode][1], lambda: int(random.integers(0x80, 0xF0))
    operand = {"IMP": [], "ACC": [], "IMM": [int(random.integers(256))], "IZY": [cell()]}.get(mode, word(address))
    instruction = [opcode, *operand[: 2 if mode.startswith("AB") else 1]]
    load = [0xA4 if mode.endswith("Y") else 0xA6, cell()]  # LDY or LDX
    first, second = cell(), cell()
    fold = [0x08, 0x45, first, 0x85, first, 0x68, 0x65, second, 0x85, second]  # PHP; EOR; STA; PLA; ADC; STA
    return [*load, *[NOP] * (3 - len(instruction)), *instruction, *fold]


def turning_piece(opcode, pc):
    """Run a branch or a jump at `pc`, and come out at the piece's end."""
    operation, mode, _ = OPCODES[opcode]

    def push(address):
        return [0xA9, address >> 8, 0x48, 0xA9, address & 0xFF, 0x48]

    if mode == "REL":
        return [0x24, 0x83, opcode, 2, 0xE6, 0x83]  # BIT $83; the branch; INC $83
    if mode == "IND":
        return [*store(0xF0, (pc + 11) & 0xFF), *store(0xF1, (pc + 11) >> 8), opcode, 0xF0, 0]
    return {
        "JMP": [opcode, *word(pc + 3)],
        "JSR": [*RESET_STACK, opcode, *word(SUBROUTINES_AT)],
        "BRK": [*RESET_STACK, opcode, NOP],
        "RTS": [*RESET_STACK, *push(pc + 9), opcode],
        "RTI": [*RESET_STACK, *push(pc + 13), 0xA5, 0x84, 0x48, opcode],  # With $84 as the flags.
    }[operation]


def random_program(kind, seed, *, every_opcode=False):
    """Return an image, and the offsets in a bank at which its pieces start.

    All banks have the same pieces with other opcodes and data, so the program survives any switch of banks.
    With `every_opcode` each is there once, and its base address is in RAM.
    """
    random, cartridge = np.random.default_rng(seed), CARTRIDGES[kind]
    size = min(cartridge.switched_bytes, cartridge.sizes[0])
    content = random.integers(256, size=cartridge.sizes[0], dtype=np.uint8)
    banks = range(0, len(content) - size + 1, size)
    layout = RUNNABLE
    if not every_opcode:
        layout = [*random.choice(STRAIGHT, min(96 // len(banks), 48)), *random.choice(TURNING, 3), 0x20]
    layout = random.permutation(layout).tolist()

    for bank in banks:
        start = 0 if every_opcode else START
        code, starts = [*RESET_STACK, *sync(), *store(VBLANK, 0), *wait_lines(40), 0xE6, 0x80], []
        for opcode in layout:
            starts.append(start + len(code))
            if opcode in TURNING:
                code += turning_piece(opcode, 0xF000 + starts[-1])
            elif every_opcode:
                code += straight_piece(random, opcode, int(random.integers(0x80, 0xF0)))
            else:
                code += straight_piece(random, int(random.choice(STRAIGHT)), any_address(random, kind))
        # A call into FE's other bank, or another mirror of the same.
        code += [*RESET_STACK, 0x20, *word(SUBROUTINES_AT - 0x2000), *wait_lines(30), 0x4C, *word(0xF000 + start)]
        subroutines = SUBROUTINES_AT % size
        assert start + len(code) <= subroutines
        content[bank + start : bank + start + len(code)] = code
        content[bank + subroutines : bank + subroutines + len(SUBROUTINES)] = SUBROUTINES
        content[bank + size - 4 : bank + size] = [*word(0xF000 + start), *word(SUBROUTINES_AT + 3)]
    return content.tobytes(), starts


def awkward_frames():
    """Frames of eight kinds in turn, which poll the timer in every way, overrun, or spend the instruction budget."""
    start_timer = [0xA5, 0x80, 0x8D, *word(0x296)]  # LDA $80; STA TIM64T

    def poll(load, address, branch):
        return [*start_timer, load, *word(address), branch, 0xFB, 0x85, 0x09]  # Then STA COLUBK

    def spin(outer):
        return [0xA0, outer, 0xE6, 0x85, 0xCA, 0xD0, 0xFB, 0x88, 0xD0, 0xF8]  # INC $85, `outer` * 256 times

    kinds = [
        poll(0xAD, 0x284, 0xD0),  # LDA INTIM; BNE
        poll(0xAE, 0x284, 0x10),  # LDX INTIM; BPL
        poll(0xAC, 0x284, 0x30),  # LDY INTIM; BMI
        poll(0x2C, 0x285, 0x10),  # BIT TIMINT; BPL
        [*store(0x09, 0x44), *wait_lines(100), 0x85, 0x10, 0x85, 0x09, *spin(80)],  # RESP0, and no end in time
        [*wait_lines(250), *[0x85, WSYNC, 0xE6, 0x86] * 45],  # It overruns in straight code.
        [*wait_lines(240), *poll(0xAD, 0x284, 0xD0)],  # It overruns while it polls.
        [*store(0xF0, 0xE8), *store(0xF1, 0x60), 0x20, 0xF0, 0x00, 0x86, 0x87],  # It calls INX; RTS in RAM.
    ]
    code = [*RESET_STACK, *sync(), 0xA5, 0x80, 0x18, 0x69, 13, 0x85, 0x80]  # $80 += 13
    for number, kind in enumerate(kinds):
        code += [0xA5, 0x80, 0x29, 7, 0xC9, number, 0xF0, 3]  # Skip the JMP if $80 % 8 is its number.
        code += [0x4C, *word(0xF000 + len(code) + 3 + len(kind)), *kind]
    return image([*code, *wait_lines(20)])


def make_env(folder, content, kind, count=4, **settings):
    path = folder / f"{kind}.bin"
    path.write_bytes(content)
    rules = {"cartridge": kind, "pal": False, "paddle_ports": 1, "score": "ram[0x90]"}
    plain = {"exact_resets": True, "max_noop_steps": 5, "frameskip": 3, "num_threads": 1, "translate": False}
    return AtariEnv(path, count, rules=rules, **plain | settings)


def misinformed_program(env, starts, seed):
    """Translate from a profile that is wrong in places. The interpreter can hand back at each of `starts`."""
    random, setup = np.random.default_rng(seed), env._engines[0].setup
    sites, frames = profiling.profile(setup.rom, env.device, 1, steps=5)
    wrong = random.random(len(sites)) < 0.3
    for name in ("regions", "registers"):
        fewer = sites[name] & random.integers(2**16 if name == "regions" else 2**63, size=len(sites)).astype(
            sites[name].dtype
        )
        sites[name] = np.where(wrong & (fewer > 0), fewer, sites[name])
    sites["count"] *= random.choice(np.array([1, 1000], np.uint32), len(sites))  # Half seem busy.
    sites["jumped_to"] |= np.isin(np.arange(len(sites)) % CARTRIDGES[setup.game.cartridge].switched_bytes, starts)
    return Program("a test", translator.translate(setup.rom.image, setup.game.cartridge, sites, frames))


def scramble(env, seed, *, share):
    """Overwrite RAM, and that share of all else in the consoles, with noise."""
    random, snapshot = torch.Generator().manual_seed(seed), env.snapshot()
    states = snapshot["states"]
    chosen = torch.rand(states.shape, generator=random) < share
    chosen[:, STATE_FIELDS["console.ram"]] = True
    chosen[:, STATE_FIELDS["episode.rules"]] = False
    noise = torch.randint(256, states.shape, generator=random, dtype=torch.uint8)
    env.restore(snapshot | {"states": torch.where(chosen, noise, states)})


def history(env, steps, *, seed=0):
    """Return all that can be seen of some random steps."""
    random, seen = torch.Generator().manual_seed(seed), []
    for _ in range(steps):
        *results, info = env.step(env.sample_actions(random))
        seen.append([*results, *info.values(), *env.snapshot().values()])
    return seen


def assert_same_history(found, expected):
    for step, pair in enumerate(zip(found, expected, strict=True)):
        differing = [i for i, (a, b) in enumerate(zip(*pair, strict=True)) if not torch.equal(a, b)]
        assert not differing, f"parts {differing} differ at step {step}"


def assert_plays_as_the_interpreter(env, program, steps, *, device=None):
    """`device` is a context in which the program is to run."""
    start = env.snapshot()
    expected = history(env, steps)
    env.restore(start)
    env._engines[0].consoles.program = program
    try:
        with device or nullcontext():
            assert_same_history(history(env, steps), expected)
    finally:
        env._engines[0].consoles.program = None
