"""`resident-check`."""

import sys
import traceback
from collections.abc import Sequence

from envs.atari import BuildError
from rl.checks.gpu import GpuCheck
from rl.config.arguments import parse_overrides
from rl.config.loading import load_config
from rl.errors import UserError

_HELP = """\
usage: resident-check [device=cuda|cuda:N|cpu] [threads=N]

Compare the emulator with ALE and captured training with eager training, look for hidden waits for the device, measure
speed, and print a report to paste into a bug report. The exit status is 1 if a check fails."""


def main(arguments: Sequence[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(_HELP)
        return
    if unknown := set(parse_overrides(arguments)) - {"device", "threads"}:
        raise UserError(f"resident-check takes only device= and threads=, not {min(unknown)}=.")
    device = [] if "device" in parse_overrides(arguments) else ["device=cuda"]
    check, failures = GpuCheck(lambda overrides: load_config([*device, *arguments, *overrides])), 0
    for title, findings in check.sections().items():
        print(f"\n{title}", flush=True)
        try:
            for line in findings:
                print(f"  {line}", flush=True)
        except BuildError as error:
            raise UserError(str(error)) from error
        except Exception:
            failures += 1
            print(f"  FAILED\n{traceback.format_exc()}", flush=True)
    print(f"\n{failures or 'No'} check(s) failed on {check.device}, in {check.elapsed():.0f} s.")
    if failures:
        sys.exit("error: a check failed. Please report it, with the text above.")
