"""Decide which instructions to translate, what each must be ready for, and where the interpreter may hand back.

All of this is guesswork, from a profile and from following the code. A wrong guess costs only speed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from envs.atari.kernel.layout import Region
from envs.atari.translator.decode import (
    A12,
    BREAK_VECTOR,
    KILOBYTE,
    MODIFIES,
    PULLS,
    PUSHES,
    READS,
    Image,
    Instruction,
    Place,
    operations,
)

VSYNC, WSYNC, LINE_CYCLES = 0x00, 0x02, 76
# Translated code checks its deadline at least this often. The deadline is that long before a frame would overrun.
MAX_UNCHECKED_CYCLES = 8 * LINE_CYCLES
# An instruction is busy if it runs this many times a frame. Only those are worth longer code.
_BUSY = 4
# An indexed store that was seen to write more TIA registers than this calls the general function.
_MOST_REGISTERS = 4
# A shorter run of instructions in a gap may well be data.
_SHORTEST_GUESS = 6
# Bytes that read as these are data, unless they were seen to run.
_UNLIKELY = operations("LAS", "SBX") | operations("SLO", "RRA") | operations("SHA", "SHY") | {"ISC", "BRK", "JAM"}


@dataclass
class Statement:
    """An instruction to translate."""

    instruction: Instruction
    regions: Region  # Those that its operand is expected in. Any other goes to the interpreter.
    registers: list[int]  # The TIA registers that it is expected to write. If none, any but VSYNC and WSYNC.
    busy: bool
    is_entry: bool = False
    checks_deadline: bool = False


def analyse(image: Image, profile: np.ndarray, frames: int) -> dict[Place, Statement]:
    """Return the statements in the order of the image."""
    seen = _seen_places(image, profile)
    flow = _Flow(image, seen)
    flow.explore([*seen, *image.starts()])
    flow.explore_gaps()

    statements = {}
    for place, instruction in sorted(flow.code.items()):
        if statement := _plan(image, instruction, profile[place.offset], frames):
            statements[place] = statement
    _place_checks(image, statements)
    _place_entries(image, statements, flow, {place for place in seen if profile[place.offset]["jumped_to"]})
    return statements


def direct_successors(image: Image, instruction: Instruction) -> list[Place]:
    """Return the places that an instruction's translation could reach with a plain `goto`."""
    addresses = [instruction.target, instruction.next_pc if instruction.falls_through else None]
    places = (image.locate(address, instruction.place) for address in addresses if address is not None)
    return [place for place in places if place]


def _seen_places(image: Image, profile: np.ndarray) -> set[Place]:
    places = set()
    for offset in np.flatnonzero(profile["count"][: len(image.bytes)]).tolist():
        windows = _bits(profile[offset]["windows"])
        places |= {Place(offset, window * KILOBYTE + offset % KILOBYTE) for window in windows}
    return places


class _Flow:
    """The code that control can reach, as far as that can be told."""

    def __init__(self, image: Image, seen: set[Place]) -> None:
        self._image, self._seen = image, seen
        self._windows = {(place.offset // KILOBYTE, place.pc // KILOBYTE) for place in seen}
        # The bytes that are known to be operands.
        self._operands = {offset for place in seen for offset in _operand_offsets(image.decode(place))}
        self._starts = {place.offset for place in seen}
        self.code: dict[Place, Instruction] = {}

    def explore(self, roots: Iterable[Place]) -> None:
        self._adopt(self._reach(roots, strict=False))

    def explore_gaps(self) -> None:
        """Add the routines that only a computed jump leads to: whatever in the gaps reads as a good run of code."""
        if not any(each.mode == "IND" or self._returns_to_pushed_address(each) for each in self.code.values()):
            return
        size = self._image.cartridge.switched_bytes
        homes = Counter((place.offset // size * size, place.pc // size * size) for place in sorted(self.code))
        # Each bank is taken to run where most of its known code does.
        for bank, address in sorted(dict(home for home, _ in reversed(homes.most_common())).items()):
            for offset in range(bank, bank + size):
                if offset in self._starts or offset in self._operands:
                    continue
                found = self._reach([Place(offset, address + offset - bank)], strict=True)
                if len(found) >= _SHORTEST_GUESS:
                    self._adopt(found)

    def successors(self, instruction: Instruction) -> list[Place]:
        """Return where control may go next, and where it comes back to after a call."""
        image, place = self._image, instruction.place
        places = self._resolve(instruction.target, place) if instruction.target is not None else []
        if instruction.operation == "BRK":
            handler, back = image.vector(BREAK_VECTOR, place), (place.pc + 2) & 0xFFFF
            return self._resolve(handler, place) + self._resolve(back, place)
        if not instruction.falls_through and instruction.operation != "JSR":
            return places
        following = self._resolve(instruction.next_pc, place)
        if instruction.has_address and image.region(instruction.addresses[0]) == Region.HOTSPOTS:
            touched = instruction.addresses[:8]
            following = sorted({image.after_touching(address, each) for each in following for address in touched})
        return places + following

    def _resolve(self, address: int, seen_from: Place) -> list[Place]:
        if certain := self._image.locate(address, seen_from):
            return [certain]
        # Any slice of an E0 cartridge that was seen in that part of the address space.
        slices = sorted(kilobyte for kilobyte, window in self._windows if window == address // KILOBYTE)
        places = [Place(kilobyte * KILOBYTE + address % KILOBYTE, address) for kilobyte in slices]
        return [place for place in places if place in self._seen] or places

    def _reach(self, roots: Iterable[Place], *, strict: bool) -> dict[Place, Instruction]:
        """Return the new code that `roots` lead to. If `strict`, none unless all of it looks like code."""
        found: dict[Place, Instruction] = {}
        waiting, data = sorted(roots), set()
        while waiting:
            place = waiting.pop()
            if place in found or place in self.code:
                continue
            instruction = self._image.decode(place)
            if place in self._seen or self._looks_like_code(instruction):
                found[place] = instruction
                waiting += self.successors(instruction)
            elif strict:
                return {}
            else:
                data.add(place)
        # What follows a branch that is always taken may be data. A straight run into data is data too.
        for place, instruction in sorted(found.items(), reverse=True):
            straight = instruction.falls_through and instruction.mode != "REL"
            if straight and place not in self._seen and data.issuperset(self.successors(instruction)):
                data.add(place)
        return {place: instruction for place, instruction in found.items() if place not in data}

    def _looks_like_code(self, instruction: Instruction) -> bool:
        if instruction.operation in _UNLIKELY or (instruction.operation == "NOP" and instruction.length == 3):
            return False
        if self._image.region(instruction.place.pc) == Region.CHIP:
            return False
        # Programs do skip a short instruction by making it the operand of a BIT.
        overlaps = instruction.operation != "BIT" and not self._starts.isdisjoint(_operand_offsets(instruction))
        return not overlaps and instruction.place.offset not in self._operands

    def _returns_to_pushed_address(self, instruction: Instruction) -> bool:
        before = self.code.get(Place(instruction.place.offset - 1, instruction.place.pc - 1))
        return instruction.operation == "RTS" and before is not None and before.operation == "PHA"

    def _adopt(self, found: dict[Place, Instruction]) -> None:
        self.code |= found
        self._starts |= {place.offset for place in found}
        self._operands |= {offset for each in found.values() for offset in _operand_offsets(each)}


def _operand_offsets(instruction: Instruction) -> range:
    hides_code = instruction.operation in ("BIT", "NOP")
    return range(instruction.place.offset + 1, instruction.place.offset + (1 if hides_code else instruction.length))


def _plan(image: Image, instruction: Instruction, site: np.void, frames: int) -> Statement | None:
    """Return how to translate an instruction, or None to leave it to the interpreter."""
    if not _can_translate(image, instruction):
        return None
    busy = site["count"] >= _BUSY * frames
    if not instruction.has_address and instruction.operation not in PUSHES | PULLS:
        return Statement(instruction, Region(0), [], busy)

    fixed = len(instruction.addresses) == 1
    regions = Region(int(site["regions"])) if site["count"] and not fixed else _guess_regions(image, instruction)
    regions &= ~Region.HOTSPOTS
    if instruction.writes:
        regions &= ~Region.ROM
    if instruction.operation in MODIFIES:
        regions &= Region.RAM | Region.TIA

    registers = [instruction.operand & 0x3F] if fixed else _bits(site["registers"])
    if not instruction.writes or Region.TIA not in regions or len(registers) > _MOST_REGISTERS:
        registers = []
    elif VSYNC in registers:
        registers.remove(VSYNC)
        if fixed:
            regions &= ~Region.TIA
    return Statement(instruction, regions, registers, busy) if regions else None


def _can_translate(image: Image, instruction: Instruction) -> bool:
    if image.dpc_clocks(instruction) is None or instruction.operation == "JAM":
        return False
    target = instruction.target
    if instruction.operation == "BRK":
        if image.kind == "DPC":
            return False  # Reading the vector clocks its random numbers.
        target = image.vector(BREAK_VECTOR, instruction.place)
    # Code outside the cartridge could be fetched from the TIA, and so show what the data bus last carried.
    if target is not None and not target & A12:
        return False
    pointer = instruction.operand
    if instruction.mode in ("IZY", "IND"):
        return image.region(pointer) == Region.RAM and pointer & 0xFF != 0xFF
    return True


def _guess_regions(image: Image, instruction: Instruction) -> Region:
    """Guess where the operand is, for an instruction that the profile did not see run."""
    if instruction.operation in PUSHES | PULLS:
        return Region.RAM
    if instruction.mode in ("IZX", "IZY"):
        return Region.RAM if instruction.operation not in READS else Region.ROM
    if len(instruction.addresses) == 1:
        return image.region(instruction.operand)
    # An index is nearly always small.
    regions = image.region(instruction.operand) | image.region((instruction.operand + 8) & 0xFFFF)
    return regions | Region.RAM if Region.TIA in regions and instruction.writes else regions


def _place_checks(image: Image, statements: dict[Place, Statement]) -> None:
    """Check the deadline wherever a jump leads back, and wherever a path could grow too long without."""
    for place, statement in statements.items():
        for successor in direct_successors(image, statement.instruction):
            if successor <= place and successor in statements:
                statements[successor].checks_deadline = True

    unchecked: dict[Place, int] = defaultdict(int)  # The most cycles from a check up to each place.
    for place, statement in statements.items():
        # A taken branch or a crossed page adds up to two cycles.
        cycles = statement.instruction.cycles + 2 + (LINE_CYCLES if WSYNC in statement.registers else 0)
        statement.checks_deadline |= unchecked[place] + cycles > MAX_UNCHECKED_CYCLES
        after = cycles + (0 if statement.checks_deadline else unchecked[place])
        for successor in direct_successors(image, statement.instruction):
            unchecked[successor] = max(unchecked[successor], after)


def _place_entries(image: Image, statements: dict[Place, Statement], flow: _Flow, jumped_to: set[Place]) -> None:
    """Mark where the interpreter may enter: where control comes from elsewhere, or loops. More would slow the code."""
    entries, reached_directly = set(jumped_to), set()
    for place, instruction in flow.code.items():
        direct = direct_successors(image, instruction) if place in statements else []
        entries.update(set(flow.successors(instruction)).difference(direct))
        reached_directly.update(direct)
    for place, statement in statements.items():
        # A jump that the profile missed may land anywhere. In busy code, the interpreter then runs one line at most.
        ends_line = statement.busy and WSYNC in statement.registers
        statement.is_entry = place in entries or place not in reached_directly or statement.checks_deadline or ends_line


def _bits(mask: np.integer) -> list[int]:
    return [bit for bit in range(64) if int(mask) >> bit & 1]
