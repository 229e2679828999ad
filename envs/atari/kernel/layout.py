"""The kernel's structs and constants, as Python sees them. Every build checks them against `kernel/batch.h`."""

import ctypes
from ctypes import c_float, c_int32, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from enum import IntEnum, IntFlag

WIDTH, SMALL = 160, 84
STACK_DEPTH, VARIABLES = 16, 16
ROM_BYTES, TRAP = 16384, 0x02
SITES = ROM_BYTES + 1
WARP, CONSOLE_SLOT_BYTES = 32, 712

# An env's state is a row of bytes. These are the parts that Python touches.
STATE_BYTES = 3072
STATE_FIELDS = {
    "rng": slice(0, 16),
    "console.ram": slice(16, 144),
    "console.frame.cycle": slice(144, 148),
    "console.frame.buffer": slice(152, 153),
    "episode.rules": slice(480, 544),
    "episode.frames": slice(544, 548),
    "episode.held": slice(548, 550),
    "twister": slice(552, 3052),
}

# Bits. An IntFlag would take microseconds to combine them, on every step.
Phase = IntEnum("Phase", {"PLAY": 1, "OBSERVE": 2, "COPY_START": 4, "RUN_SCRIPT": 8, "BEGIN": 16})
Input = IntFlag("Input", "UP DOWN LEFT RIGHT FIRE RESET SELECT")
Region = IntFlag("Region", "RAM TIA RIOT ROM CHIP HOTSPOTS")
Fault = IntEnum("Fault", "BAD_ACTION ENDLESS_START", start=0)
Variable = IntEnum("Variable", "SCORE CHANGE TERMINAL REWARD LIVES", start=0)
CommandKind = IntEnum("CommandKind", "END PLUG_IN POWER CLEAR REMEMBER JUMP_IF JUMP UNSEEN SEEN ACT", start=0)
TermKind = IntEnum(
    "TermKind",
    "END STORE CHOOSE CONSTANT RAM DECIMAL_RAM NOW OLD WAS "
    "SUM DIFFERENCE PRODUCT QUOTIENT REMAINDER BITS SHIFT MINIMUM MAXIMUM EQUAL UNEQUAL LESS AT_MOST",
    start=0,
)


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names.split()]


class Format(ctypes.Structure):
    _fields_ = _words("top height pal")


class Wiring(ctypes.Structure):
    _fields_ = _words("paddle_ports swapped paddle_max")


class Rom(ctypes.Structure):
    _fields_ = (
        *_words("scheme superchip plain_from plain_size"),
        *((name, c_uint8 * (ROM_BYTES + 256)) for name in ("bytes", "opcodes")),
    )


class Hardware(ctypes.Structure):
    _fields_ = (("formats", Format * 2), ("wiring", Wiring), ("shows_hmove_blank", c_uint32), ("rom", Rom))


class Taps(ctypes.Structure):
    _fields_ = (*_words("first count"), ("weight", c_float * 4))


class Command(ctypes.Structure):
    _fields_ = _words("kind input count spread target")


class Term(ctypes.Structure):
    _fields_ = (("kind", c_int32), ("argument", c_int32))


class Game(ctypes.Structure):
    _fields_ = (
        ("hardware", Hardware),
        *_words("frameskip frame_stack max_frames painted_frames channels rescale frame_size action_count"),
        ("repeat_below", c_uint64),
        ("inputs", c_uint8 * 24),
        ("palette", c_uint8 * 256 * 3),
        ("columns", Taps * SMALL),
        ("rows", Taps * SMALL),
        ("script", Command * 320),
        ("terms", Term * 4096),
    )


class Site(ctypes.Structure):
    _fields_ = (
        ("count", c_uint32),
        ("regions", c_uint16),
        ("jumped_to", c_uint16),
        ("windows", c_uint64),
        ("registers", c_uint64),
    )


BUFFERS = (
    *("game", "states", "screens", "stacks", "faults", "ended", "pool_states", "pool_screens"),
    *("actions", "second_actions", "spare_screens"),
    *("obs", "final_obs", "reward", "terminated", "truncated", "lives", "life_lost", "profile"),
)


class Batch(ctypes.Structure):
    _fields_ = (*((name, c_void_p) for name in BUFFERS), *_words("count phases argument width"), ("program", c_void_p))


def checks_header() -> str:
    """Return C++ that fails to compile unless the kernel agrees with this file. NVRTC has no `offsetof`."""
    sizes = [f"sizeof(EnvState) == {STATE_BYTES}", f"STACK_DEPTH == {STACK_DEPTH}", f"VARIABLES == {VARIABLES}"]
    sizes += [f"TRAP == {TRAP}", f"SITES == {SITES}", *(f"IN_{each.name} == {each.value}" for each in Region)]
    offsets = [f"__builtin_offsetof(EnvState, {name}) == {at.start}" for name, at in STATE_FIELDS.items()]
    for struct in (Format, Wiring, Rom, Hardware, Taps, Command, Term, Game, Site, Batch):
        sizes.append(f"sizeof({struct.__name__}) == {ctypes.sizeof(struct)}")
        for name, *_ in struct._fields_:
            offsets.append(f"__builtin_offsetof({struct.__name__}, {name}) == {getattr(struct, name).offset}")
    sizes += [f"{member.name} == {member.value}" for member in (*Phase, *Input, *Fault, *Variable)]
    sizes += [f"Command::{kind.name} == {kind.value}" for kind in CommandKind]
    sizes += [f"Term::{kind.name} == {kind.value}" for kind in TermKind]
    lines = [f"constexpr u32 CONSOLE_SLOT_BYTES = {CONSOLE_SLOT_BYTES};", *(f"static_assert({c});" for c in sizes)]
    lines += ["#ifndef __CUDACC_RTC__", *(f"static_assert({check});" for check in offsets), "#endif", ""]
    return "\n".join(lines)
