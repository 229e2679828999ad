"""Output that cannot be written."""

import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("make", [os.pipe, os.openpty])
def test_a_users_own_print_to_a_dead_pipe_or_terminal_is_dropped(make):
    program = "import sys; from rl.loggers.terminal import outlive_terminal; outlive_terminal();"
    program += "print('a', flush=True); print('b', file=sys.stderr); print('c' * 99_999); print('left for the exit')"
    far, near = make()
    os.close(far)
    status = subprocess.call([sys.executable, "-c", program], stdout=near, stderr=near, cwd=ROOT)
    os.close(near)
    assert status == 0
