"""Receives the mock's events. It records each graph's size, and reports findings."""

import atexit
import ctypes
import functools
import itertools
import os
import re
import sys
import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_long, c_size_t, c_ulonglong, c_void_p
from pathlib import Path
from typing import NamedTuple

SHADOW = 1 << 40  # From a device address to its bytes, as in mock.cpp.
OWN_FILES = [str(Path(__file__).with_name(name)) for name in ("observer.py", "values.py", "races.py")]
LIBRARIES = (sys.prefix, sys.base_prefix, "<frozen", *OWN_FILES)


class Node(NamedTuple):
    name: str
    line: str
    depth: int  # Of the longest chain that ends with it.


class Graph(NamedTuple):
    nodes: list[Node]

    @property
    def longest_chain(self):
        return max((node.depth for node in self.nodes), default=0)


graphs = []  # All that this process has captured.
findings = []
_is_expected = False
_open_captures = defaultdict(list)
_work, _tokens = {}, itertools.count(1)  # What the CPU does in place of kernels.


@functools.cache
def mock():
    library = ctypes.CDLL("libcuda.so.1")
    library.rehearsal_demangle.restype = c_char_p
    library.rehearsal_capture.argtypes, library.rehearsal_defer.argtypes = [c_void_p], [c_void_p, c_size_t]
    library.rehearsal_last_node.argtypes, library.rehearsal_follows.argtypes = [c_void_p], [c_void_p, c_int]
    return library


def install():
    from envs.atari.runtime import kernels
    from tests.rehearsal import values

    if not os.environ.get("RESIDENT_LONG_TESTS"):  # No kernel runs, so none need be optimised.
        kernels.CUDA_OPTIONS += ("--Ofast-compile=max",)
    mock().rehearsal_observe(_on_event)
    atexit.register(mock().rehearsal_observe, None)
    values.install()


@contextmanager
def expecting():
    """Collect the findings of a block that is meant to have some. They do not fail the rehearsal."""
    global findings, _is_expected
    before, findings, _is_expected = findings, [], True
    try:
        yield findings
    finally:
        findings, _is_expected = before, False


def later(function):
    """Return a token by which the mock can have `function` run."""
    _work[token := next(_tokens)] = function
    return token


def find(text):
    findings.append(text := f"{text}, at {line()}")
    if not _is_expected:
        with Path(os.environ["REHEARSAL_FINDINGS"]).open("a") as file:
            print(text, file=file)


def _frames():
    """Return those above the caller. Kept in a variable, its own would be a cycle that holds all the others."""
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))


def line():
    """Return the innermost line that is not a library's."""
    for frame in _frames():
        if not (path := frame.f_code.co_filename).startswith(LIBRARIES):
            return f"{path.removeprefix(f'{Path.cwd()}/')}:{frame.f_lineno}"
    return "autograd's thread"


@functools.cache
def _short(name):
    """Return a kernel's name, with the functor that tells torch's generic kernels apart."""
    full = (mock().rehearsal_demangle(name.encode()) or name.encode()).decode().replace("(anonymous namespace)::", "")
    kernel, *rest = re.findall(r"(\w+)[<(]", full) or [full]
    telling = (each for each in rest if re.search(r"Functor|_cuda|_kernel|Ops?$|_impl", each))
    generic = r"gpu_kernel|^[AB]?(Un|Bin)aryFunctor|^ReduceOp"
    functor = next((each for each in telling if not re.search(generic, each)), None)
    return f"{kernel}<{functor}>" if functor else kernel


def _describe(graph):
    lines = [f"a graph of {len(graph.nodes)} nodes, whose longest chain has {graph.longest_chain}"]
    if os.environ.get("REHEARSAL_NODES"):
        lines += [f"{node.depth:5} {node.line} {node.name}" for node in graph.nodes]
    else:
        commonest = Counter(node.line for node in graph.nodes).most_common(4)
        lines[0] += ". The most: " + ", ".join(f"{count} at {place}" for place, count in commonest)
    print("[rehearsal]", "\n".join(lines), file=sys.stderr, flush=True)


def _emulator_work(address):
    """Return a token for the CPU build of the emulator to do what a launch of its CUDA build would."""
    from envs.atari.kernel.layout import BUFFERS, Batch
    from envs.atari.runtime.kernels import host_kernel

    program = next(each for each in _frames() if each.f_code.co_qualname == "CudaKernel.launch").f_locals["program"]
    batch = Batch.from_buffer_copy(ctypes.string_at(address, ctypes.sizeof(Batch)))
    for name in BUFFERS:
        setattr(batch, name, getattr(batch, name) and getattr(batch, name) + SHADOW)
    batch.width = 1
    return later(lambda: host_kernel().launch(batch, program if batch.profile else None))


def _check_workspace(address):
    """A graph keeps the address of cuBLAS's workspace, but not the memory."""
    for segment in sys.modules["torch"].cuda.memory_snapshot():
        for block in segment["blocks"]:
            is_held = block["state"] == "active_allocated" or any(segment["segment_pool_id"])
            if is_held and 0 <= address - block["address"] < block["size"]:
                return
    find("a graph is replayed with a cuBLAS workspace that was freed")


def _check_crossing(what):
    """The host may wait as it begins a capture, and for an env that is not on the device."""
    frames = {frame.f_code.co_qualname: frame for frame in _frames()}
    for name in frames.keys() & {"Trainer.iterate", "Play.step"}:
        if "Graphed._capture" not in frames and getattr(frames[name].f_locals["self"].env, "capturable", False):
            find(f"{what} in {name}")


def _is_operators_own_upload():
    """Some operators upload a table of their arguments' addresses. That carries no data, and a graph can hold it."""
    frame = next((each for each in _frames() if each.f_code.co_qualname == "Values.__torch_dispatch__"), None)
    return frame is not None and not any(getattr(each, "is_cpu", False) for each in frame.f_locals["leaves"])


def _observe(kind, name, size, capture, depth):
    crosses = name == "device to host" or (name == "host to device" and not _is_operators_own_upload())
    if kind == "run":
        _work[size]()
    elif kind == "own kernel":
        return _emulator_work(size)
    elif kind == "illegal":
        find(f"error {size} in a capture: {name}")
    elif kind == "escaped":
        find(f"{_short(name)} ran on a stream outside the capture")
    elif kind == "workspace":
        _check_workspace(size)
    elif kind == "graph":
        graphs.append(Graph(_open_captures.pop(capture, [])))
        _describe(graphs[-1])
    elif crosses and capture:
        find(f"a graph copies from {name}")
    elif capture:
        _open_captures[capture].append(Node(_short(name), line(), depth))
    elif kind == "wait" or crosses:
        _check_crossing(f"a wait, {name}," if kind == "wait" else f"a copy from {name}")
    return 0


@ctypes.CFUNCTYPE(c_long, c_char_p, c_char_p, c_size_t, c_ulonglong, c_int)
def _on_event(kind, name, size, capture, depth):
    try:
        return _observe(kind.decode(), name.decode(), size, capture, depth)
    except Exception as error:
        traceback.print_exc()
        find(f"the CPU could not stand in for a kernel: {error!r}")
        return int(kind == b"run")
