import os
import subprocess
import sys
from pathlib import Path

import pytest

from envs.atari.games.cartridges import CARTRIDGES
from envs.native import cpp
from tests.helpers import LONG, long


@pytest.mark.parametrize(
    "options", [pytest.param(cpp.instruction_sets()[0], id="native"), pytest.param([], id="portable", marks=long)]
)
def test_random_roms_and_snapshots_run_clean_under_the_sanitizers(options):
    runtime = subprocess.check_output([*cpp.compiler(), "-print-file-name=libasan.so"], text=True).strip()
    if not Path(runtime).is_absolute():
        pytest.skip("the compiler has no libasan.so")
    result = subprocess.run(
        [sys.executable, "-m", "tests.envs.atari.fuzz", "3", ",".join(CARTRIDGES) if LONG else "E0", *options],
        env={**os.environ, "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert "27 ROMs ran clean" in result.stdout, result.stderr[-4000:]
    assert "heap-buffer-overflow" in result.stderr
