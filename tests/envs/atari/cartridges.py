"""Small cartridges written for tests."""

import numpy as np

from envs.atari.translator.decode import OPCODES

VSYNC, VBLANK, WSYNC, COLUBK, HMOVE, CXCLR = 0x00, 0x01, 0x02, 0x09, 0x2A, 0x2C
# ALE loads a file by its name if it does not know its contents. These rules end the game only at one exact score.
ALE_NAME = "pitfall2"


def store(address, value):
    return [0xA9, value, 0x85, address]  # LDA #value; STA address


def wait_lines(count):
    return [0xA2, count, 0x85, WSYNC, 0xCA, 0xD0, 0xFB]  # LDX #count; loop: STA WSYNC; DEX; BNE loop


def sync():
    return [*store(VSYNC, 2), *wait_lines(3), *store(VSYNC, 0)]


def image(frame):
    """Return a 4K cartridge that runs the code `frame` for ever."""
    code = bytes([*frame, 0x4C, 0x00, 0xF0])
    assert len(code) <= 0xFFC
    return code.ljust(0xFFC, b"\0") + b"\x00\xf0\x00\xf0"


def save(folder, content):
    path = folder / f"{ALE_NAME}.bin"
    path.write_bytes(content)
    return path


def all_colours(lines):
    """Show the 128 colours, in frames of `lines` lines."""
    bands = [0x86, COLUBK, 0x85, WSYNC, 0xE8, 0xE8, 0xD0, 0xF8]  # loop: STX COLUBK; STA WSYNC; INX; INX; BNE loop
    return image([*sync(), *wait_lines(40), *bands, *wait_lines(lines - 171)])


def random_arithmetic(seed):
    """Run random instructions of every kind that stays in line, and fold their results and flags into RAM."""
    random = np.random.default_rng(seed)
    jumps = {"JMP", "JSR", "RTS", "RTI", "BRK", "JAM", "PHA", "PHP", "PLA", "PLP", "TXS", "LAS", "SHS"}
    pool = [code for code, (operation, mode, _) in OPCODES.items() if operation not in jumps and mode != "REL"]
    code = [0xA2, 0xFF, 0x9A, *sync()]
    while len(code) < 3900:
        opcode = int(random.choice(pool))
        mode = OPCODES[opcode][1]
        # Every address is $80 to $BF in the end; $F0 holds a pointer to $88.
        address, index = int(random.integers(0x80, 0xB0)), int(random.integers(16))
        code += [*store(0xF0, 0x88), *store(0xF1, 0), 0xA5, int(random.integers(0x80, 0xE0))]
        if mode in ("ZPX", "ABX", "IZX"):
            code += [0xA2, index]
        if mode in ("ZPY", "ABY", "IZY"):
            code += [0xA0, index]
        operands = {"IMP": [], "ACC": [], "IMM": [int(random.integers(256))], "IZX": [0xF0 - index], "IZY": [0xF0]}
        code += [opcode, *operands.get(mode, [address, 0] if mode.startswith("AB") else [address])]
        kept = int(random.integers(0xC0, 0xDD))
        code += [0x08, 0x85, kept, 0x86, kept + 1, 0x84, kept + 2, 0x68, 0x85, kept + 3]  # A, X, Y and the flags
    return image([*code, *wait_lines(150)])


def frames_that_stop_in_mid_line(seed):
    """Switch a few objects on at random, and end each frame at a random point of a line inside the window."""
    random = np.random.default_rng(seed)
    shift_register = [0xA5, 0x80, 0x0A, 0x90, 2, 0x49, 0x1D, 0x85, 0x80]  # A = $80 = the next of 255 values
    code = [*wait_lines(2), *store(VSYNC, 2), *store(CXCLR, 0)]
    for register in [*range(0x04, 0x0D), *range(0x20, 0x25), HMOVE]:
        code += [*shift_register, 0x85, register]
    for register in random.choice([0x0E, 0x0F, 0x1B, 0x1C, 0x1D, 0x1E, 0x1F], int(random.integers(1, 4))):
        code += [*shift_register, 0x85, int(register)]
    delay = [*shift_register, 0x29, 7, 0xAA, 0xA9, 0, 0x85, WSYNC, *[0xEA] * int(random.integers(4, 16))]
    return image([*code, *wait_lines(40), *delay, 0xCA, 0x10, 0xFD, 0x85, VSYNC])  # loop: DEX; BPL loop


def random_graphics(seed, *, lines=215):
    """Write changing values to random TIA registers at random times, and read the TIA back into RAM."""
    random = np.random.default_rng(seed)
    registers = [*range(0x04, 0x15), *range(0x1B, 0x2D), HMOVE, HMOVE, WSYNC, WSYNC, 0x1B, 0x1C]
    code = [*sync(), *store(VBLANK, 0), *wait_lines(28), 0xE6, 0x80]  # INC $80
    for _ in range(380):
        kind, register = random.random(), int(random.choice(registers))
        if kind < 0.12:
            code += [0xA5, int(random.integers(0x40)), 0x85, int(random.integers(0x90, 0xC0))]
        elif kind < 0.14:
            code += store(VBLANK, 2 * int(random.random() < 0.3))
        elif kind < 0.3:
            code += [0xEA] * int(random.integers(12))
        elif kind < 0.6:
            code += [0x85, register]
        else:
            code += [0xA5, 0x80, 0x69, int(random.integers(256)), 0x85, register]  # LDA $80; ADC #n; STA register
    return image([*code, *wait_lines(lines - 60)])


def random_dpc_accesses(seed):
    """Read and write the DPC's registers at random, in code that runs on to where fetching clocks its random number."""
    random, code = np.random.default_rng(seed), [*sync(), *wait_lines(200)]
    content = random.integers(256, size=10240, dtype=np.uint8)
    for _ in range(70):
        cell = int(random.integers(0x80, 0x90))
        if random.random() < 0.3:
            register = int(random.choice([*range(0x40, 0x60), 0x70]))
            code += [0xA5, cell, 0x8D, register, 0x10]  # LDA cell; STA register
        else:
            register = int(random.choice([*range(0x18), *range(0x08), *range(0x38, 0x40)]))
            code += [0xAD, register, 0x10, 0x65, cell, 0x85, cell]  # LDA register; ADC cell; STA cell
    start = 0xFF0 - len(code)
    address = [start & 0xFF, 0xF0 | start >> 8]
    content[0x1000 + start : 0x1FF3] = [*code, 0x4C, *address]
    content[0x1FFC:0x1FFE] = address
    return content.tobytes()
