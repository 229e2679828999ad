"""Run a command on an imaginary GPU, and fail on any finding: python -m tests.rehearsal COMMAND ...

It needs torch for CUDA 13. See docs/gpu.md.
"""

import hashlib
import importlib.util
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rehearsal import IS_REHEARSAL

HERE = Path(__file__).parent
# The wheels lack the header that defines these, and CUDA's types need no more of it.
MACROS = ("__device_builtin__", "__host__", "__device__", "__annotate__(x)")
MACROS += ("__align__(n) __attribute__((aligned(n)))", "__builtin_align__(n) __align__(n)")


def build_mock(cache):
    headers = Path(importlib.util.find_spec("nvidia.cu13").submodule_search_locations[0], "include")
    sources = sorted(HERE.glob("*.cpp"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [*sources, headers / "driver_types.h"]))
    library = cache / digest.hexdigest()[:16] / "libcuda.so.1"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            Path(scratch, "crt").mkdir()
            Path(scratch, "crt/host_defines.h").write_text("".join(f"#define {macro}\n" for macro in MACROS))
            options = ["-std=gnu++17", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", "-I.", f"-isystem{headers}"]
            linking = ["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-ldl", "-o", "draft"]
            subprocess.run([os.environ.get("CXX", "g++"), *options, *sources, *linking], cwd=scratch, check=True)
            Path(scratch, "draft").replace(library)
    return library


def main(command):
    cache = Path(os.environ.get("RESIDENT_RL_CACHE") or "~/.cache/resident-rl").expanduser().absolute()
    cache = cache if IS_REHEARSAL else cache / "rehearsal"
    library = build_mock(cache)
    # A size that no kernel has computed is garbage, and could take all of the machine's memory.
    limit = int(os.environ.get("REHEARSAL_MEMORY_GB", 7)) * 10**9
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    with tempfile.NamedTemporaryFile("r") as findings:
        settings = {
            "LD_PRELOAD": str(library),
            "PYTHONPATH": os.pathsep.join([str(HERE / "site"), str(HERE.parents[1])]),
            "TORCH_CUDNN_V8_API_DISABLED": "1",
            "RESIDENT_RL_CACHE": str(cache),  # Kernel shapes that were timed here must stay out of the real cache.
            "REHEARSAL_FINDINGS": findings.name,
        }
        status = subprocess.run(command, env=os.environ | settings).returncode
        found = findings.read().splitlines()
    print(*dict.fromkeys(found), f"The rehearsal has {len(found)} finding(s).", sep="\n", file=sys.stderr)
    return status or bool(found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
