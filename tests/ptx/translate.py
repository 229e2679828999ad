"""Translate NVRTC's PTX into C++ that runs one thread at a time on `machine.h`.

Every register is a u64 of raw bits, and each instruction casts its operands. An unknown instruction is an error.
"""

import re
from dataclasses import dataclass, field

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
FORMULAS = {
    "mov": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "mad": "{0} * {1} + {2}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "neg": "-{0}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "selp": "{raw[2]} ? {0} : {1}",
    "shl": "u32({raw[1]}) < {bits} ? u64({0}) << u32({raw[1]}) : 0",
    "shr": "__int128({0}) >> std::min<u32>({raw[1]}, {bits})",
    "popc": "__builtin_popcountll({0})",
    "brev": "brev({0})",
    "bfe": "bfe({0}, {raw[1]}, {raw[2]})",
    "bfi": "bfi({0}, {1}, {raw[2]}, {raw[3]})",
    "prmt": "prmt({0}, {1}, {2})",
}


@dataclass
class Block:
    """Instructions that run together. `successors` are labels, or None for the function's exit."""

    function: str
    label: str
    size: int = 0
    successors: list = field(default_factory=list)
    callee: str | None = None


def translate(ptx):
    """Return the C++ source, and its blocks in the order of the numbers that it passes to `enter`."""
    ptx = re.sub(r"//.*|\.pragma .*", "", ptx)
    source, bodies, blocks, tables = ['#include "machine.h"'], [], [], []
    for align, kind, name, count, values in re.findall(
        r"^\.global \.align (\d+) \.(\w+) (\w+)(\[\d+\])?(?: = (.*))?;", ptx, re.MULTILINE
    ):
        source.append(f"alignas({align}) static const {kind} {name}_data{count} = {values or '{}'};")
        source.append(f"static const u64 {name} = u64(&{name}_data);")
        tables.append(f"{{{name}, sizeof({name}_data), false}}")
    source += [f"static const u64 {name} = 0;" for name in re.findall(r"\.extern \.shared .* (\w+)\[\];", ptx)]
    source.append(f"const std::vector<Region> TABLES = {{{', '.join(tables)}}};")

    header = r"\.(entry|func)\s+(?:\(\.param \S+ (\w+)\) )?(\w+)\(([^)]*)\)[^{;]*\{(.*?)^\}"
    for kind, result, name, parameters, body in re.findall(header, ptx, re.DOTALL | re.MULTILINE):
        names = re.findall(r"(\w+)(?:\[\d+\])?\s*(?:,|$)", parameters) + ([result] if result else [])
        linkage = 'extern "C"' if kind == "entry" else "static"
        signature = f"{linkage} void {name}({', '.join(f'u8* {each}' for each in names)})"
        source.append(f"{signature};")
        bodies += [f"{signature} {{", *function_body(name, body, blocks), "}"]
    return "\n".join(source + bodies), blocks


def function_body(function, body, blocks):
    registers = sorted(set(re.findall(r"%\w+", body)) - {"%tid", "%ntid", "%ctaid"})
    lines = [f"u64 {operand(name)} = POISON;" for name in registers]
    lines += [f"alignas(8) u8 {name}[8];" for name in set(re.findall(r"\.param \.\w+\s+(\w+);", body))]
    for align, name, size in re.findall(r"\.local \.align (\d+) \.b8\s+(\w+)\[(\d+)\];", body):
        lines.append(f"alignas({align}) u8 frame[{size}]; const u64 {name} = own_frame(frame, {size});")

    def begin_block(label, *, follows):
        if follows:
            blocks[-1].successors.append(label)
        blocks.append(Block(function, label))
        lines.append(f"{label}: enter({len(blocks) - 1});")

    begin_block("first", follows=False)
    reachable = True
    for label, statement in re.findall(r"\$(\w+):|([^;\s{}][^;]*);", body):
        if label:
            begin_block(label, follows=reachable)
            reachable = True
        elif not statement.startswith("."):
            guard, opcode, rest = re.fullmatch(r"(?:@(!?%\w+)\s+)?(\S+)\s*(.*)", statement, re.DOTALL).groups()
            name, *suffixes = opcode.split(".")
            code = instruction(name, suffixes, re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s]+", rest))
            lines.append(f"if ({operand(guard)}) {{ {code}; }}" if guard else f"{code};")
            blocks[-1].size += 1
            if name == "call":
                blocks[-1].callee = re.search(r"_Z\w+", rest)[0]
            elif name in ("bra", "ret"):
                blocks[-1].successors.append(rest.lstrip("$") or None)
                reachable = bool(guard)
            if name in ("call", "bra", "ret") and reachable:
                begin_block(f"after_{len(blocks)}", follows=True)
    return lines


def instruction(name, suffixes, operands):
    if name == "ret":
        return "enter(EXIT); return"
    if name == "bra":
        return f"goto {operands[0].lstrip('$')}"
    if name == "call":
        *result, callee, arguments = operands
        return f"{callee}({', '.join(items(arguments) + [each for group in result for each in items(group)])})"
    if name in ("ld", "st"):
        return transfer(name, suffixes, *operands)
    kind, (target, *sources) = suffixes[-1], operands
    if name == "mov" and "{" in target + sources[0]:
        return pack(int(kind[1:]), target, sources[0])

    raw = [operand(each) for each in sources]
    typed = [read(kind, each) for each in raw]
    if name == "vote" and suffixes == ["sync", "any", "pred"]:
        value = f"vote({raw[0]}, {raw[1]})"
    elif name == "cvta":
        value = f"{raw[0]} {'-' if 'to' in suffixes else '+'} {'shared.start' if 'shared' in suffixes else 0}"
    elif name == "cvt" and suffixes[:-2] in ([], ["rn"], ["rzi"]):
        kind, value = suffixes[-2], typed[0]
    elif name == "setp" and len(suffixes) == 2:
        kind, value = "pred", f"{typed[0]} {COMPARISONS[suffixes[0]]} {typed[1]}"
    elif name in ("mul", "mad") and suffixes[0] in ("wide", "hi"):
        value = f"(__int128({typed[0]}) * {typed[1]} >> {kind[1:] if suffixes[0] == 'hi' else 0})"
        kind, value = "u64", " + ".join([value, *raw[2:]])
    elif name == "shf" and suffixes[:2] == ["l", "wrap"]:
        value = f"(u64({typed[1]}) << 32 | {typed[0]}) << ({typed[2]} & 31) >> 32"
    elif name in FORMULAS and suffixes[:-1] in ([], ["lo"], ["rn"]):
        value = FORMULAS[name].format(*typed, raw=raw, bits=kind[1:])
    else:
        raise NotImplementedError(f"PTX instruction {'.'.join([name, *suffixes])}")
    bits = f"u8({value}) & 1" if kind == "pred" else f"bits({kind}({value}))" if kind[0] == "f" else f"{kind}({value})"
    return f"{operand(target)} = {bits}"


def transfer(name, suffixes, first, second):
    values, place = (items(first), second) if name == "ld" else (items(second), first)
    kind = suffixes[-1].replace("f", "u")
    space = next((each for each in ("global", "shared", "local", "param") if each in suffixes), "generic")
    address = f"u64({operand(place[1:-1])})"
    if space != "param":
        address = f"in_{space}({address}, {len(values)} * sizeof({kind}), {int(name == 'st')})"
    moves = [(operand(value), f"p[{i}]") for i, value in enumerate(values)]
    steps = "".join(f"{value} = {cell}; " if name == "ld" else f"{cell} = {value}; " for value, cell in moves)
    return f"{{ auto* p = ({kind}*){address}; {steps}}}"


def pack(width, target, source):
    parts = items(target if "{" in target else source)
    size = width // len(parts)
    if "{" in target:
        return "; ".join(f"{operand(part)} = {operand(source)} >> {size * i}" for i, part in enumerate(parts))
    pieces = (f"u64(u{size}({operand(part)})) << {size * i}" for i, part in enumerate(parts))
    return f"{operand(target)} = {' | '.join(pieces)}"


def items(group):
    return re.findall(r"[^\s,{}()]+", group)


def operand(text):
    text = re.sub(r"^0[fd]([0-9A-F]{8,16})$", r"0x\1", text)
    return "ignored" if text == "_" else text.replace("%", "r_").replace(".x", "")


def read(kind, raw):
    return f"as_{kind}({raw})" if kind[0] == "f" else f"bool({raw})" if kind == "pred" else f"{kind}({raw})"
