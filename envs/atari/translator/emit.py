"""Write the statements as C++. `kernel/alu.h` has each operation, and this adds its addressing."""

from collections.abc import Iterator
from typing import NamedTuple

from envs.atari.kernel.layout import SITES, Region
from envs.atari.translator.analyse import MAX_UNCHECKED_CYCLES, Statement
from envs.atari.translator.decode import BANK, BREAK_VECTOR, MODIFIES, PULLS, PUSHES, READS, Image, Place

_FUNCTION = """\
#include "cartridge.h"
constexpr Scheme SCHEME = Scheme({scheme});
constexpr u32 PLAIN_FROM = {plain.start}, PLAIN_SIZE = {plain_size}, MAX_UNCHECKED_CYCLES = {unchecked};
TABLE u8 IMAGE[] = {{{image}}};
TABLE u8 ENTRIES[] = {{{entries}}};
#include "translated.h"

PROGRAM void run_program(Console& console, Site* profile) {{
  Machine m(console);
  [[maybe_unused]] u32 base, at, value;
load:
  if (!m.load()) return;
  goto dispatch;
interpret:
  m.interpret(profile);
  goto load;
dispatch:
  if (m.is_late()) goto interpret;
  switch (m.place()) {{
{cases}
    default: goto interpret;
  }}
{body}
}}
"""
_IS_IN = {
    Region.ROM: "m.is_rom(at)",
    Region.RAM: "is_ram(at)",
    Region.CHIP: "m.is_chip(at)",
    Region.RIOT: "is_riot(at)",
    Region.TIA: "is_tia(at)",
}
_ANY = ~Region(0)
_TIMER, _TIMER_LINES = 0x284, 0x1284


def emit(image: Image, statements: dict[Place, Statement]) -> str:
    labels = {place for place, statement in statements.items() if statement.is_entry}
    entries, cases = bytearray(SITES // 8 + 1), []
    for place in sorted(labels):
        entries[place.offset // 8] |= 1 << place.offset % 8
        cases.append(f"    case place({place.offset:#x}, {place.pc:#x}): goto {_label(place)};")

    places = list(statements)
    code = {
        place: list(_Writer(image, statements, place, labels).lines(following))
        for place, following in zip(places, [*places[1:], None], strict=False)
    }
    body = []
    for place, lines in code.items():
        instruction = statements[place].instruction
        label = f"{_label(place)}:" if place in labels else ""
        body.append(f"{label}  // {place.pc:04X} {instruction.operation} {instruction.mode} {instruction.operand:X}")
        body += [f"  {line}" for line in lines]
    return _FUNCTION.format(
        scheme=image.cartridge.scheme,
        plain=image.cartridge.plain,
        plain_size=len(image.cartridge.plain),
        unchecked=MAX_UNCHECKED_CYCLES,
        image=",".join(map(str, image.bytes + image.graphics)),
        entries=",".join(map(str, entries)),
        cases="\n".join(cases),
        body="\n".join(body),
    )


def _label(place: Place) -> str:
    return f"at_{place.offset:x}_{place.pc:x}"


class _Way(NamedTuple):
    """One region that an access may reach, with the C++ condition for that."""

    condition: str
    region: Region
    register: int | None = None  # Of the TIA, for a write.


class _Writer:
    """Writes one statement, and adds the places that it jumps to to `labels`."""

    def __init__(self, image: Image, statements: dict[Place, Statement], place: Place, labels: set[Place]) -> None:
        self._image, self._statements, self._place, self._labels = image, statements, place, labels
        self._statement = statements[place]
        self._instruction = self._statement.instruction
        self._tick = f"m.tick({self._instruction.cycles});"
        if clocks := image.dpc_clocks(self._instruction):
            self._tick += f" m.dpc_clocks += {clocks};"

    def lines(self, following: Place | None) -> Iterator[str]:
        """Yield the statement's C++. `following` is the statement that is written next."""
        instruction = self._instruction
        if self._statement.checks_deadline:
            yield self._require("!m.is_late()")
        if instruction.mode == "REL":
            yield from self._branch()
        elif not instruction.falls_through:
            yield from self._jump()
        elif instruction.operation in PULLS:
            yield from self._pull()
        elif self._statement.regions:
            yield from self._access()
        elif instruction.mode == "ACC":
            yield f"{self._tick} m.a = {self._run('m.a')};"
        else:
            yield f"{self._tick} {self._run(f'{instruction.operand:#x}')};"
        is_followed = following and self._image.locate(instruction.next_pc, self._place) == following
        if instruction.falls_through and not is_followed:
            yield self._goto(instruction.next_pc)

    def _run(self, arguments: str = "") -> str:
        return f"m.run<{self._instruction.operation}>({arguments})"

    def _require(self, condition: str) -> str:
        return f"if (UNLIKELY(!({condition}))) {{ m.pc = {self._place.pc:#x}; goto interpret; }}"

    def _goto(self, pc: int) -> str:
        place = self._image.locate(pc, self._place)
        if place not in self._statements:
            return f"m.pc = {pc:#x}; goto {'interpret' if place else 'dispatch'};"
        self._labels.add(place)
        return f"goto {_label(place)};"

    def _branch(self) -> Iterator[str]:
        target = self._instruction.target
        assert target is not None
        extra = 1 + _crosses_page(self._instruction.next_pc, target)
        yield f"{self._tick} if ({self._run()}) {{ m.cycle += {extra}; {self._goto(target)} }}"

    def _jump(self) -> Iterator[str]:
        instruction = self._instruction
        if instruction.operation == "JSR":
            yield self._require("m.can_push(2)")
            yield f"m.push_address({self._place.pc + 2:#x});"
        if instruction.target is not None:
            yield f"{self._tick} {self._goto(instruction.target)}"
        elif instruction.operation == "BRK":
            yield self._require("m.can_push(3)")
            yield f"m.push_address({self._place.pc + 2:#x}); m.push_status();"
            yield f"{self._tick} m.pc = {self._image.vector(BREAK_VECTOR, self._place):#x}; goto dispatch;"
        elif instruction.operation == "RTI":
            yield "at = m.pointer(m.s + 2);"
            yield self._require("m.can_pull(3) && is_cartridge(at)")
            yield f"{self._tick} m.run<PLP>(m.ram(m.s + 1)); m.s += 3; m.pc = at; goto dispatch;"
        elif instruction.operation == "RTS":
            # It also reads the byte at the address that it pulls.
            yield "at = m.pointer(m.s + 1);"
            yield self._require("m.can_pull(2) && m.is_rom(at) && is_cartridge(at + 1)")
            yield f"{self._tick} m.s += 2; m.pc = at + 1; goto dispatch;"
        else:
            yield f"at = m.pointer({instruction.operand:#x});"
            yield self._require("is_cartridge(at)")
            yield f"{self._tick} m.pc = at; goto dispatch;"

    def _pull(self) -> Iterator[str]:
        """Write a pull, which reads two bytes and drops the first. Some programs point the stack at the TIA."""
        in_ram, from_ram = "m.can_pull(1)", "m.ram(m.s + 1)"
        if Region.TIA in self._statement.regions:
            from_tia = f"m.read_tia(m.s + 1, m.read_tia(m.s, {self._instruction.opcode:#x}))"
            yield self._require(f"m.s < 0x7F || {in_ram}")
            yield f"{self._tick} value = m.s < 0x7F ? {from_tia} : {from_ram};"
        else:
            yield self._require(in_ram)
            yield f"{self._tick} value = {from_ram};"
        yield f"m.s++; {self._run('value')};"

    def _access(self) -> Iterator[str]:
        instruction, ways = self._instruction, self._ways()
        yield from self._address()
        if not self._is_certain(ways):
            if instruction.operation in READS:
                ways.append(_Way("!m.may_switch_banks(at)", _ANY))
            yield self._require(" || ".join(way.condition for way in ways))
        yield self._tick
        if instruction.operation in READS and instruction.mode in ("ABX", "ABY", "IZY"):
            yield f"m.cycle += (u8(base) + {self._index()}) >> 8;"
        yield from self._skip_timer_poll()

        if instruction.operation in READS | MODIFIES:
            yield _choose([(way.condition, f"value = {self._read(way.region)};") for way in ways])
        yield f"value = {self._run('value, at' if instruction.operation in READS | MODIFIES else '0, at')};"
        if instruction.writes:
            yield _choose([(way.condition, self._write(way)) for way in ways])
        if instruction.operation in PUSHES:
            yield "m.s = u8(m.s - 1);"

    def _index(self) -> str:
        return f"m.{self._instruction.mode[-1].lower()}"

    def _address(self) -> Iterator[str]:
        """Set `at`, and where the mode has one, the `base` that is indexed."""
        mode, operand = self._instruction.mode, f"{self._instruction.operand:#x}"
        if self._instruction.operation in PUSHES:
            yield "at = m.s;"
        elif mode in ("ZP", "ABS"):
            yield f"at = {operand};"
        elif mode in ("ZPX", "ZPY"):
            yield f"at = u8({operand} + {self._index()});"
        elif mode == "IZX":
            yield f"at = u8({operand} + m.x);"
            yield self._require("is_ram(at) && at != 0xFF")
            yield "at = base = m.pointer(at);"
        else:
            yield f"base = {f'm.pointer({operand})' if mode == 'IZY' else operand}; at = base + {self._index()};"

    def _ways(self) -> list[_Way]:
        statement = self._statement
        ways = [_Way(condition, region) for region, condition in _IS_IN.items() if region in statement.regions]
        if self._instruction.writes and Region.TIA in statement.regions:
            named = [_Way(f"m.is_register(at, {r:#x})", Region.TIA, r) for r in statement.registers]
            ways[-1:] = named or [_Way("m.is_plain_register(at)", Region.TIA)]
        return ways

    def _is_certain(self, ways: list[_Way]) -> bool:
        """Whether every address that the operand could have goes one of these ways."""
        addresses = self._instruction.addresses
        if len(addresses) == 1:
            return True
        if self._instruction.writes and Region.TIA in self._statement.regions:
            return False
        return all(self._image.region(address) in self._statement.regions for address in addresses)

    def _read(self, region: Region) -> str:
        instruction = self._instruction
        inline = self._statement.busy and len(instruction.addresses) == 1
        if region == Region.RAM:
            return "m.ram(at)"
        if region == Region.ROM:
            return self._read_rom()
        if region == Region.CHIP:
            return "m.read_chip(at)"
        if region == Region.RIOT:
            return f"m.read_riot<{instruction.operand:#x}>()" if inline else "m.read_riot(at)"
        # The lines that the TIA does not drive keep the last byte of the address that was fetched.
        last_byte = instruction.operand >> 8 * (instruction.length - 2)
        floating = "base >> 8" if instruction.mode in ("IZX", "IZY") else f"{last_byte:#x}"
        if region == _ANY:
            return f"m.read_any(at, {floating})"
        return f"m.read_tia<{instruction.operand:#x}>({floating})" if inline else f"m.read_tia(at, {floating})"

    def _read_rom(self) -> str:
        addresses = self._instruction.addresses
        first, last = (self._image.locate(address, self._place) for address in (addresses[0], addresses[-1]))
        if first and last and last.offset - first.offset == len(addresses) - 1:
            return f"IMAGE[{first.offset:#x} + {self._index() if len(addresses) > 1 else 0}]"
        return f"m.read_rom({self._place.offset // BANK * BANK:#x}, at)"

    def _write(self, way: _Way) -> str:
        if way.region == Region.RAM:
            return "m.ram(at) = u8(value);"
        if way.register is not None:
            return f"m.write_tia<{way.register:#x}, {int(self._statement.busy)}>(value);"
        return f"m.write_{str(way.region.name).lower()}(at, value);"

    def _skip_timer_poll(self) -> Iterator[str]:
        load, after = self._instruction, self._image.locate(self._instruction.next_pc, self._place)
        loads_timer = load.mode == "ABS" and load.operand & _TIMER_LINES == _TIMER
        if not loads_timer or load.operation not in ("LDA", "LDX", "LDY", "BIT") or not after:
            return
        branch = self._image.decode(after)
        if load.direct and branch.direct and branch.mode == "REL" and branch.target == self._place.pc:
            period = load.cycles + branch.cycles + 1 + _crosses_page(branch.next_pc, self._place.pc)
            yield f"m.skip_timer_poll(at, {int(load.operation == 'BIT')}, {branch.opcode:#x}, {period});"


def _choose(choices: list[tuple[str, str]]) -> str:
    """Return a chain of conditions and their code. The last condition is known to hold if no other does."""
    return "".join(f"if ({condition}) {code} else " for condition, code in choices[:-1]) + choices[-1][1]


def _crosses_page(first: int, second: int) -> bool:
    return first >> 8 != second >> 8
