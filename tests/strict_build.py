"""Check the CPU kernel with warnings as errors, for each instruction set that has code of its own."""

import platform
import subprocess
import tempfile
from pathlib import Path

from envs.atari import _build, _host

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
TARGETS = [[], ["-march=haswell"], ["-march=icelake-server"]] if platform.machine() == "x86_64" else [[]]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, text in _build.sources().items():
            Path(folder, name).write_text(text)
        for target in TARGETS:
            command = [*_host._compiler(), *_host.OPTIONS, *WARNINGS, *target, "-fsyntax-only", "host.cpp"]
            subprocess.run(command, cwd=folder, check=True)
    print(f"The kernel has no warnings for {len(TARGETS)} instruction sets")
