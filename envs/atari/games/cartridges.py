"""Cartridge types: telling them apart, and laying an image out for `kernel/cartridge.h`."""

import re
from typing import NamedTuple

import numpy as np

from envs.atari.kernel.layout import ROM_BYTES, TRAP, Rom


class Cartridge(NamedTuple):
    scheme: int  # The kernel's number for its bank switching.
    sizes: tuple[int, ...]
    plain: range  # The offsets in a bank at which a read has no side effect and gives ROM.
    switched_bytes: int = 4096
    first_hotspot: int = 4096  # The offset in a bank at which the addresses that switch banks begin.


CARTRIDGES = {
    "2K": Cartridge(0, (2048,), range(0x1000)),
    "4K": Cartridge(0, (4096,), range(0x1000)),
    "F8": Cartridge(1, (8192,), range(0xFF8), first_hotspot=0xFF8),
    "F8SC": Cartridge(1, (8192,), range(0x100, 0xFF8), first_hotspot=0xFF8),
    "F6": Cartridge(2, (16384,), range(0xFF6), first_hotspot=0xFF6),
    "F6SC": Cartridge(2, (16384,), range(0x100, 0xFF6), first_hotspot=0xFF6),
    "E0": Cartridge(3, (8192,), range(0xFE0), switched_bytes=1024, first_hotspot=0xFE0),
    "FE": Cartridge(4, (8192,), range(0x1000)),
    "DPC": Cartridge(5, (10240, 10495, 10496), range(0x80, 0xFC0), first_hotspot=0xFF8),
}
SIZES = sorted({size for cartridge in CARTRIDGES.values() for size in cartridge.sizes})


def types_for(size: int) -> list[str]:
    return [name for name, cartridge in CARTRIDGES.items() if size in cartridge.sizes]


def guess_cartridge(image: bytes) -> str:
    """Guess a ROM's type from its size and from telltale bytes. A user's rules can override this."""
    kind = types_for(len(image))[0]
    if kind == "F8":
        # LDA or STA of several of E0's hotspots.
        if len(set(re.findall(rb"[\x8d\xad]([\xe0-\xf7])[\x1f\xbf\xff]", image))) >= 3:
            return "E0"
        # FE's banks can only run at $F000 and $D000, in that order, and their reset vectors show it.
        touches_f8_hotspot = re.search(rb"[\x2c\x8d\xad]\xf9[\x1f\xff]", image)
        if (image[0xFFD] >> 4, image[0x1FFD] >> 4) == (0xF, 0xD) and not touches_f8_hotspot:
            return "FE"
    # A Superchip's RAM hides the start of each bank.
    blank_starts = all(len(set(image[bank : bank + 256])) == 1 for bank in range(0, len(image), 4096))
    return kind + "SC" if kind in ("F8", "F6") and blank_starts else kind


def pack_rom(image: bytes, kind: str) -> Rom:
    """Return the kernel's `Rom`. Its `opcodes` have TRAP wherever a fetch cannot take the fast path."""
    cartridge = CARTRIDGES[kind]
    rom = Rom(cartridge.scheme, kind.endswith("SC"), cartridge.plain.start, len(cartridge.plain))
    content, opcodes = np.ctypeslib.as_array(rom.bytes), np.ctypeslib.as_array(rom.opcodes)
    content[:ROM_BYTES] = np.resize(np.frombuffer(image, np.uint8), ROM_BYTES)

    # An instruction's three bytes, and the address after them, must be plain and in one switched part.
    at = np.arange(len(content))
    direct = (at < ROM_BYTES) & (at % cartridge.switched_bytes < cartridge.switched_bytes - 3)
    direct &= (at % 4096 >= cartridge.plain.start) & (at % 4096 < cartridge.plain.stop - 3)
    opcodes[:] = np.where(direct, content, TRAP)
    return rom
