"""Assemble NVRTC's PTX for `machine.cpp`, and run it there. An instruction that the machine lacks is an error.

The kernels do not recurse, so every function's registers, parameters and local memory have a fixed place.
"""

import ctypes
import functools
import re
from ctypes import c_char_p, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from envs.native import cpp
from envs.native.cache import Source

POISON = 0xA5A5A5A5A5A5A5A5  # In registers that nothing has written.
# The first slots. The machine fills in the last three.
FIXED_SLOTS = {"1": 1, "_": 0, "%tid.x": 0, "%ntid.x": 0, "%ctaid.x": 0}
OP = np.dtype(
    [("run", "u8"), ("block", "i4"), ("guard", "u4"), ("skipped_if", "u4"), ("offset", "i4"), ("slot", "u4", 6)]
)
FUNCTION = re.compile(
    r"\.(?:entry|func)\s+(?:\(([^)]*)\)\s*)?(\w+)\(([^)]*)\)[^{;]*\{(.*?)^\}", re.DOTALL | re.MULTILINE
)
VARIABLE = r"\s+(?:\.align (\d+) )?\.[a-z](\d+)\s+(\w+)(?:\[(\d*)\])?"


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("ops", "slots", "argument", "globals")),
        *((name, c_uint32) for name in ("slot_count", "argument_bytes", "global_count")),
        *((name, c_uint32) for name in ("param_bytes", "local_bytes", "shared_bytes")),
        *((name, c_uint32) for name in ("blocks", "threads", "first_goes_backwards", "traced")),
    )


@functools.cache
def machine():
    here = Path(__file__).parent
    files = {name: (here / name).read_text() for name in ("machine.cpp", "instructions.h", "thread.h")}
    options = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror"]
    library = cpp.load(cpp.library(Source("the PTX machine", files, "machine.cpp"), options))
    library.run.restype, library.handler_of.restype, library.trace_of.restype = c_char_p, c_void_p, c_void_p
    library.trace_of.argtypes = [c_uint64]
    return library


@functools.cache
def handler_of(name):
    if handler := machine().handler_of(name.encode()):
        return handler
    raise NotImplementedError(f"PTX instruction {name}")


@dataclass
class Block:
    """Instructions that run together. `successors` are labels, or None for the function's exit."""

    function: str
    label: str
    size: int = 0
    successors: list = field(default_factory=list)
    calls: bool = False


class Memory:
    """Gives the variables of one state space their addresses."""

    def __init__(self):
        self.size = 0

    def place(self, size, align):
        address = -(-self.size // align) * align
        self.size = address + size
        return address


def variables(space, text):
    """Yield the name, size and alignment of each variable that `text` declares in a state space."""
    for align, bits, name, count in re.findall(rf"\.{space}{VARIABLE}", text):
        yield name, int(bits) // 8 * int(count or 1), int(align or int(bits) // 8)


class Kernel:
    """An entry of a PTX module, with the functions that it calls."""

    def __init__(self, ptx, name):
        self.name, self.blocks = name, []
        self._ptx = ptx = re.sub(r"//.*|\.pragma .*", "", ptx)
        self._functions = {name: (result, own, body) for result, name, own, body in FUNCTION.findall(ptx)}
        self._slot_of = {key: slot for slot, key in enumerate(FIXED_SLOTS)}
        self._values = list(FIXED_SLOTS.values())
        self._ops, self._jumps, self._labels, self._symbols, self._tables = [], [], {}, {}, []
        self._param, self._local, self._shared = Memory(), Memory(), Memory()

        reached = [name]
        for function in reached:
            called = re.findall(r"call\S*\s+(?:\(\w+\),\s+)?(\w+)", self._functions[function][2])
            reached += sorted(set(called).difference(reached))
        self._place_variables(reached)
        for function in reached:
            self._assemble(function)
        for at, label in self._jumps:
            self._ops[at][4] = self._labels[label] - at
        self._ops = np.array([tuple(op) for op in self._ops], OP)
        self._values = np.array(self._values, np.uint64)

    def run(self, argument, blocks, threads, shared, buffers, *, backwards=False, traced=False):
        """Launch it. `buffers` has the address, size and writability of each. Returns an error message, or None."""
        tables = [(table.ctypes.data, table.nbytes, False) for table in self._tables]
        regions = np.array([*buffers, *tables], np.uint64)
        pointers = self._ops.ctypes.data, self._values.ctypes.data, argument, regions.ctypes.data
        counts = len(self._values), self._argument_bytes, len(regions)
        sizes = self._param.size, self._local.size, self._shared.size + shared
        error = machine().run(ctypes.byref(Launch(*pointers, *counts, *sizes, blocks, threads, backwards, traced)))
        return error and error.decode()

    def _place_variables(self, functions):
        self._sizes = {}
        for function in functions:
            text = " ".join(self._functions[function])
            for space, memory in (("param", self._param), ("local", self._local)):
                # Calls declare their parameters anew, under the same names and in various sizes.
                for name, size, _ in sorted(variables(space, text), key=lambda each: each[:2]):
                    self._sizes[function, name] = size
                for name in dict.fromkeys(name for name, *_ in variables(space, text)):
                    self._symbols[function, name] = memory.place(self._sizes[function, name], 16)
        self._argument_bytes = sum(size for _, size, _ in variables("param", self._functions[self.name][1]))

        used = set(re.findall(r"\w+", " ".join(self._functions[function][2] for function in functions)))
        dynamic = re.findall(r"\.extern \.shared .* (\w+)\[\];", self._ptx)
        for name, size, align in variables("shared", self._ptx):
            if name in used and name not in dynamic:
                self._symbols[name] = self._shared.place(size, align)
        self._symbols |= {name: self._shared.place(0, 16) for name in dynamic if name in used}
        for _, bits, name, count, values in re.findall(rf"^\.global{VARIABLE}(?: = (.*))?;", self._ptx, re.MULTILINE):
            if name in used:
                table = np.zeros(int(count or 1), f"u{int(bits) // 8}")
                numbers = re.findall(r"\d+", values)
                table[: len(numbers)] = np.array(numbers, np.uint64)
                self._tables.append(table)
                self._symbols[name] = table.ctypes.data

    def _slot(self, text):
        is_register = text.startswith("%") and text not in FIXED_SLOTS
        key = (self._function, text) if is_register or (self._function, text) in self._symbols else text
        if key not in self._slot_of:
            self._slot_of[key] = len(self._values)
            if is_register or key in self._symbols:
                self._values.append(POISON if is_register else self._symbols[key])
            else:
                self._values.append(int(re.sub(r"^0[fd]", "0x", text).rstrip("U"), 0) % 2**64)
        return self._slot_of[key]

    def _assemble(self, function):
        self._function, body = function, self._functions[function][2]
        self._targets = {
            name: items(labels) for name, labels in re.findall(r"(\$\w+):\s*\.branchtargets([^;]*);", body)
        }
        self._begin_block("first", follows=False)
        reachable = True
        for label, statement in re.findall(r"\$(\w+):|([^;\s{}][^;]*);", body):
            if label and f"${label}" not in self._targets:
                self._begin_block(label, follows=reachable)
                reachable = True
            elif statement and not statement.startswith("."):
                guard, opcode, rest = re.fullmatch(r"(?:@(!?%\w+)\s+)?(\S+)\s*(.*)", statement, re.DOTALL).groups()
                self._guard, name = guard, opcode.partition(".")[0]
                self.blocks[-1].size += 1
                self._instruction(opcode, re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s]+", rest))
                if name in ("call", "bra", "brx", "ret"):
                    reachable = bool(guard) or name == "call"
                    if reachable:
                        self._begin_block(f"after_{len(self.blocks)}", follows=True)

    def _begin_block(self, label, *, follows):
        if self.blocks and self._unmarked:
            self._guard = None
            self._emit(".nothing")
        if follows:
            self.blocks[-1].successors.append(label)
        self.blocks.append(Block(self._function, label))
        self._labels[self._function, label], self._unmarked = len(self._ops), True

    def _emit(self, name, operands=(), offset=0, *, jumps_to=None):
        if jumps_to:
            self._jumps.append((len(self._ops), jumps_to))
        guard = self._guard or "1"
        slots = [each if isinstance(each, int) else self._slot(each) for each in operands]
        slots += [self._slot("_")] * (6 - len(slots))
        block, self._unmarked = len(self.blocks) - 1 if self._unmarked else -1, False
        self._ops.append([handler_of(name), block, self._slot(guard.lstrip("!")), guard[0] == "!", offset, slots])

    def _instruction(self, opcode, operands):
        name, *suffixes = opcode.split(".")
        if name in ("ld", "st"):
            values, place = operands if name == "ld" else operands[::-1]
            opcode = re.sub(r"\.[bf](\d+)$", r".u\1", opcode.replace(".nc", "").replace(".volatile", ""))
            base, offset = address(place)
            self._emit(opcode, [base, *items(values)], offset)
        elif name == "atom":
            base, offset = address(operands[1])
            # Newer back ends spell out the default ordering and scope.
            self._emit(opcode.replace(".relaxed.gpu", ""), [operands[0], base, operands[2]], offset)
        elif name == "mov" and "{" in "".join(operands):
            packs = "{" in operands[1]
            whole, parts = operands if packs else operands[::-1]
            width = int(suffixes[-1][1:]) // len(items(parts))
            self._emit(".pack" if packs else ".unpack", [whole, *items(parts)], width)
        elif name in ("bra", "brx"):
            labels = [operands[0]] if name == "bra" else self._targets[operands[1]]
            if name == "brx":
                self._emit("brx.idx", operands[:1], len(labels))
            for label in labels:
                self._emit("bra", jumps_to=(self._function, label.lstrip("$")))
                self.blocks[-1].successors.append(label.lstrip("$"))
        elif name == "call":
            self._call(*([""] if operands[0][0] != "(" else []), *operands)
        elif name == "ret":
            self._emit("ret")
            self.blocks[-1].successors.append(None)
        elif name == "elect":
            lane, is_elected = operands[0].split("|")
            self._emit(opcode, [lane, operands[1]])
            self._emit("setp.eq.u32", [is_elected, lane, "%tid.x"])
        elif name == "shfl":
            # The predicate that says whether the lane was in range stays poisoned.
            self._emit(opcode, [operands[0].partition("|")[0], *operands[1:]])
        else:
            self._emit(opcode, operands)

    def _call(self, result, callee, arguments=""):
        def theirs(declarations):
            for name, size, _ in variables("param", declarations):
                yield self._slot(str(self._symbols[callee, name])), size

        returned, parameters, _ = self._functions[callee]
        for ours, (slot, size) in zip(items(arguments), theirs(parameters), strict=True):
            self._emit(".copy_param", [slot, ours], size)
        self._emit("call", jumps_to=(callee, "first"))
        for ours, (slot, size) in zip(items(result), theirs(returned), strict=True):
            self._emit(".copy_param", [ours, slot], size)
        self.blocks[-1].calls = True


def items(group):
    return re.findall(r"[^\s,{}()]+", group)


def address(place):
    base, _, offset = place[1:-1].partition("+")
    return base, int(offset or 0)
