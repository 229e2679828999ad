"""From a ROM's bytes to instructions, and from addresses to what answers at them."""

import re
from typing import NamedTuple

from envs.atari.games.cartridges import CARTRIDGES, pack_rom
from envs.atari.kernel.layout import TRAP, Region
from envs.atari.kernel.sources import kernel_files

A7, A9, A12, A13 = 0x80, 0x200, 0x1000, 0x2000
BANK, KILOBYTE = 4096, 1024
RESET_VECTOR, BREAK_VECTOR = 0xFFFC, 0xFFFE

# The opcode table is read from the interpreter's, so that there is only one.
_HEADER = kernel_files()["opcodes.h"]
OPCODES = {
    int(opcode, 16): (operation, mode, int(cycles))
    for opcode, operation, mode, cycles in re.findall(r"X\(0x(\w\w), (\w+), (\w+), +(\d)\)", _HEADER)
}
_OPERATIONS = re.findall(r"\b[A-Z]{3}\b", _HEADER.partition("enum Operation")[2].partition("}")[0])


def operations(first: str, last: str) -> frozenset[str]:
    """Return a run of the header's `Operation`s."""
    return frozenset(_OPERATIONS[_OPERATIONS.index(first) : _OPERATIONS.index(last) + 1])


READS, MODIFIES, STORES = operations("LDA", "SBX"), operations("ASL", "ISC"), operations("STA", "SHY")
PUSHES, PULLS = operations("PHA", "PHP"), operations("PLA", "PLP")
_OPERAND_BYTES = {"IMP": 0, "ACC": 0, "ABS": 2, "ABX": 2, "ABY": 2, "IND": 2}


class Place(NamedTuple):
    """Where an instruction is in the image, and the address at which it runs. The same bytes can run at several."""

    offset: int
    pc: int


class Instruction(NamedTuple):
    place: Place
    opcode: int
    operation: str
    mode: str
    cycles: int
    operand: int
    length: int
    direct: bool  # Fetching it has no side effect, and stays within its bank.

    @property
    def next_pc(self) -> int:
        return (self.place.pc + self.length) & 0xFFFF

    @property
    def target(self) -> int | None:
        """The address that it names to branch or jump to."""
        if self.mode == "REL":
            return (self.next_pc + (self.operand ^ 0x80) - 0x80) & 0xFFFF
        return self.operand if self.operation in ("JMP", "JSR") and self.mode != "IND" else None

    @property
    def falls_through(self) -> bool:
        """Whether control can fall through to the instruction after it."""
        return self.operation not in ("JMP", "JSR", "RTS", "RTI", "BRK", "JAM")

    @property
    def has_address(self) -> bool:
        """Whether its operand is in memory."""
        return self.operation in READS | MODIFIES | STORES and self.mode not in ("IMP", "ACC", "IMM")

    @property
    def writes(self) -> bool:
        return self.operation in PUSHES or (self.has_address and self.operation not in READS)

    @property
    def addresses(self) -> range:
        """The addresses that its operand could have."""
        if self.operation in PUSHES | PULLS:
            return range(0x100, 0x200)
        if self.mode in ("ZP", "ABS"):
            return range(self.operand, self.operand + 1)
        if self.mode in ("ABX", "ABY"):
            return range(self.operand, self.operand + 0x100)
        return range(0x100 if self.mode in ("ZPX", "ZPY") else 0x10000)


class Image:
    """A ROM in its cartridge."""

    def __init__(self, content: bytes, kind: str) -> None:
        self.kind, self.cartridge = kind, CARTRIDGES[kind]
        packed = pack_rom(content, kind)
        self._padded, self._opcodes = bytes(packed.bytes), bytes(packed.opcodes)
        # A 2K image is there twice, and the DPC's graphics are not code.
        self.bytes = self._padded[: max(len(content) // BANK, 1) * BANK]
        self.graphics = self._padded[len(self.bytes) :][: 2 * KILOBYTE] if kind == "DPC" else b""

    def decode(self, place: Place) -> Instruction:
        opcode = self._padded[place.offset]
        operation, mode, cycles = OPCODES[opcode]
        count = 2 if operation == "JSR" else _OPERAND_BYTES.get(mode, 1)
        operand = int.from_bytes(self._padded[place.offset + 1 : place.offset + 1 + count], "little")
        direct = self._opcodes[place.offset] != TRAP
        return Instruction(place, opcode, operation, mode, cycles, operand, 1 + count, direct)

    def dpc_clocks(self, instruction: Instruction) -> int | None:
        """Return how often fetching it clocks a DPC's random number. None if the fetch has other effects."""
        if instruction.direct:
            return 0
        first, plain = instruction.place.offset % BANK, self.cartridge.plain
        if self.kind != "DPC" or not plain.start <= first < self.cartridge.first_hotspot - 3:
            return None
        return sum(offset >= plain.stop for offset in range(first, first + instruction.length))

    def region(self, address: int) -> Region:
        if not address & A12:
            return Region.TIA if not address & A7 else Region.RIOT if address & A9 else Region.RAM
        if address % BANK in self.cartridge.plain:
            return Region.ROM
        return Region.CHIP if address % BANK < self.cartridge.plain.start else Region.HOTSPOTS

    def locate(self, address: int, seen_from: Place) -> Place | None:
        """Return what an address shows while the code at `seen_from` runs, if that is in the image and is certain."""
        if not address & A12:
            return None
        if self.kind == "FE":
            return Place(address % BANK + (0 if address & A13 else BANK), address)
        if self.kind != "E0":
            return Place(seen_from.offset // BANK * BANK + address % BANK, address)
        if _quarter(address) == 3:
            return Place(7 * KILOBYTE + address % KILOBYTE, address)
        if _quarter(address) == _quarter(seen_from.pc):
            return Place(seen_from.offset // KILOBYTE * KILOBYTE + address % KILOBYTE, address)
        return None

    def after_touching(self, address: int, place: Place) -> Place:
        """Return what the program counter of `place` shows after an access to `address`, which may switch banks."""
        choice = address % BANK - self.cartridge.first_hotspot
        if not address & A12 or choice < 0:
            return place
        if self.kind == "E0":
            moved = choice < 24 and choice // 8 == _quarter(place.pc)
            return Place(choice % 8 * KILOBYTE + place.pc % KILOBYTE, place.pc) if moved else place
        return Place(choice * BANK + place.pc % BANK, place.pc) if choice * BANK < len(self.bytes) else place

    def vector(self, vector: int, seen_from: Place) -> int:
        """Return the address that a vector holds while the code at `seen_from` runs."""
        place = self.locate(vector, seen_from)
        assert place is not None
        return int.from_bytes(self.bytes[place.offset : place.offset + 2], "little")

    def starts(self) -> list[Place]:
        """Return where the reset vector leads in each bank."""
        banks = [Place(bank, RESET_VECTOR) for bank in range(0, len(self.bytes), BANK)]
        places = (self.locate(self.vector(RESET_VECTOR, bank), bank) for bank in banks)
        return [place for place in places if place]


def _quarter(address: int) -> int:
    return address // KILOBYTE % 4
