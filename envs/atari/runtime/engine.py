"""Decide what runs an env's consoles: the interpreter or a translation, how wide, and when to change over."""

import warnings

import torch

from envs.atari.games.setup import Setup, check_choice, check_count
from envs.atari.kernel.programs import Program
from envs.atari.runtime import translations
from envs.atari.runtime.consoles import Consoles
from envs.atari.runtime.cuda_backend import WARP, cuda_kernel
from envs.atari.runtime.starts import Pool
from envs.atari.runtime.tuning import TRANSLATED, best_shape
from envs.device.machine import usable_cores

# A build is worth it once an env has spent about as long in the interpreter. These count the frames that one CPU
# thread, or one console on a GPU, plays one after another. The second is an estimate from instruction counts.
FRAMES_WORTH_A_BUILD = {"cpu": 160_000, "cuda": 8_000}


class Engine:
    """The arguments of `AtariEnv` that change only its speed."""

    def __init__(self, translate: bool | None, num_threads: int | None, consoles_per_warp: int | None) -> None:
        check_choice("translate", translate, [None, False, True])
        self._translate = None if translate is None else bool(translate)
        self.threads = usable_cores() if num_threads is None else check_count("num_threads", num_threads, 1, 1024)
        self._per_warp = consoles_per_warp
        if consoles_per_warp is not None:
            self._per_warp = check_count("consoles_per_warp", consoles_per_warp, 1, WARP)
        self._steps_until_build: int | None = None  # None if no build is to come.

    def check(self, device: torch.device) -> None:
        if self._translate and self._packs_warps(device):
            raise ValueError(
                f"translate=True gives each console a warp, so consoles_per_warp={self._per_warp} cannot apply. "
                "Leave one of them out."
            )

    def first_program(self, setup: Setup, device: torch.device) -> Program | None:
        """Return the translation to begin with on `device`, if there is to be one."""
        if not self._may_translate(device):
            return None
        if self._translate:
            return translations.build(setup, device, threads=self.threads)
        return translations.find(setup, device)

    def make_consoles(self, setup: Setup, count: int, pool: Pool, program: Program | None) -> Consoles:
        """Return consoles on the device of `pool`. `program` is what `first_program` gave."""
        device = pool.states.device
        width, chosen = self._shape(setup, count, pool, program)
        consoles = Consoles(setup, count, device, width)
        consoles.program = chosen

        self._steps_until_build = None
        if self._may_translate(device) and self._translate is None and not program:
            consoles_in_turn = 1 if device.type == "cuda" else -(-count // self.threads)
            frames_a_step = consoles_in_turn * setup.settings.frameskip
            self._steps_until_build = FRAMES_WORTH_A_BUILD[device.type] // frames_a_step
        return consoles

    def count_step(self, consoles: Consoles, pool: Pool) -> None:
        if self._steps_until_build is not None:
            self._steps_until_build -= 1
            if self._steps_until_build <= 0:
                self.expect_steps(consoles, pool, 0)

    def expect_steps(self, consoles: Consoles, pool: Pool, steps: int | None) -> None:
        """Change over if so many more steps are worth a build, or another env has made it. None: they are."""
        setup, device = consoles.setup, consoles.device
        if self._steps_until_build is None or _is_capturing(device):
            return
        is_worth_it = steps is None or steps >= self._steps_until_build
        if not is_worth_it and not translations.was_tried(setup, device):
            return
        program = translations.build(setup, device, threads=self.threads)
        self._steps_until_build = None
        try:
            consoles.width, consoles.program = self._shape(setup, consoles.count, pool, program)
        except torch.OutOfMemoryError:
            warnings.warn(f"{device} has no memory left to time the translation, so it is not used.", stacklevel=2)

    def _shape(self, setup: Setup, count: int, pool: Pool, program: Program | None) -> tuple[int, Program | None]:
        """Return the consoles' width and program."""
        device = pool.states.device
        if device.type != "cuda":
            return self.threads, program
        if self._per_warp:
            return self._per_warp, program
        shape = best_shape(setup, count, pool, program, cuda_kernel(device.index).name)
        return (1, program) if shape == TRANSLATED else (shape, None)

    def _packs_warps(self, device: torch.device) -> bool:
        return device.type == "cuda" and self._per_warp not in (None, 1)

    def _may_translate(self, device: torch.device) -> bool:
        return self._translate is not False and device.type != "meta" and not self._packs_warps(device)


def _is_capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()
