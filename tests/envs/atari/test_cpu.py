"""The CPU against Thomas Harte's single-step cases for the NMOS 6502 (github.com/SingleStepTests/65x02, MIT).

They are not part of this project. Point CPU_TEST_CASES at a gzipped file with one case, as JSON, on each line.
"""

import ctypes
import gzip
import json
import os
import struct
from collections import Counter
from pathlib import Path

import pytest

from envs.atari.kernel.sources import kernel_files
from envs.atari.runtime import kernels
from envs.atari.translator.decode import OPCODES
from envs.native import cpp
from envs.native.cache import Source

BESIDE_THE_CHECKOUT = Path(__file__).parents[4].glob("*/reference/6502-single-step.jsonl.gz")
CASES = os.environ.get("CPU_TEST_CASES") or next(BESIDE_THE_CHECKOUT, None)
N, V, D, Z, C, UNUSED = 0x80, 0x40, 0x08, 0x02, 0x01, 0x30


@pytest.fixture(scope="module", params=[True, False], ids=["specialised", "general"])
def run(request):
    files = {"single_step.cpp": Path(__file__).with_name("single_step.cpp").read_text()}
    source = Source("the 6507", kernel_files() | files, "single_step.cpp")
    step = cpp.load(cpp.library(source, [*kernels.CPP_OPTIONS, "-Wall", "-Wextra", "-Werror"])).step
    memory = (ctypes.c_uint8 * 65536)()

    def run(state):
        for address, value in state["ram"]:
            memory[address] = value
        registers = ctypes.create_string_buffer(struct.pack("<H5B", *(state[name] for name in ("pc", *"axysp"))))
        cycles = step(registers, memory, request.param)
        return dict(zip(("pc", *"axysp"), struct.unpack("<H5Bx", registers), strict=True)), memory, cycles

    return run


@pytest.mark.skipif(CASES is None, reason="set CPU_TEST_CASES to the public 6502 single-step cases")
def test_public_cases_pass_except_where_ale_differs(run):
    counts = Counter()
    with gzip.open(CASES, "rt") as lines:
        for case in map(json.loads, lines):
            before, after = case["initial"], case["final"]
            opcode = dict(before["ram"])[before["pc"]]
            registers, memory, cycles = run(before)
            expected = {name: after[name] for name in registers} | {"p": after["p"] | UNUSED}

            operation = OPCODES[opcode][0]
            if operation in ("ADC", "SBC", "RRA", "ISC") and before["p"] & D:
                # ALE's N, V and Z differ in decimal mode; so do A and C when a digit is above 9.
                operand = case["cycles"][-1][1]
                valid = all(byte & 15 <= 9 and byte >> 4 <= 9 for byte in (before["a"], operand))
                for state in (registers, expected):
                    state["p"] &= ~(N | V | Z | (0 if valid else C))
                    state["a"] *= valid
                counts["valid decimal" if valid else "invalid decimal"] += 1

            assert registers == expected, case["name"]
            assert all(memory[address] == value for address, value in after["ram"]), case["name"]
            assert cycles == len(case["cycles"]) + (opcode == 0xA7), case["name"]
            counts["all"] += 1
    assert counts["valid decimal"] > 100 and counts["all"] > 20_000


@pytest.mark.parametrize(
    ("opcode", "a", "operand", "carry", "result", "flags"),
    [
        (0x69, 0x58, 0x46, 1, 0x05, C),  # 58 + 46 + 1 = 105
        (0x69, 0x99, 0x01, 0, 0x00, Z | C),
        (0x69, 0xFF, 0xFF, 0, 0x74, V | C),  # 165 + 165 = 330, which is 74 mod 256
        (0xE9, 0x12, 0x21, 1, 0x91, N | V),  # 12 - 21 + 100
        (0xE9, 0x00, 0xFF, 1, 0x7D, 0),  # 0 - 165 + 100 = -65, the byte $BF, which is worth 125
    ],
)
def test_decimal_mode_is_ales(run, opcode, a, operand, carry, result, flags):
    registers, _, cycles = run(
        {"pc": 0, "a": a, "x": 0, "y": 0, "s": 0, "p": D | carry, "ram": [(0, opcode), (1, operand)]}
    )
    assert (registers["a"], registers["p"], cycles) == (result, flags | D | UNUSED, 2)
