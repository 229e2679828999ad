"""A batch of consoles: the tensors that hold them, and the launches that advance them."""

import torch
from torch import Tensor

from envs.atari.games.setup import Setup
from envs.atari.kernel.layout import BUFFERS, STATE_BYTES, STATE_FIELDS, WIDTH, Fault, Phase
from envs.atari.kernel.sources import Program
from envs.atari.runtime import kernels


class Consoles:
    """`count` consoles with one setup. Neither `width` nor `program` can change results.

    width: threads on the CPU. On a GPU, how many consoles the interpreter gives a warp; a program gives it one.
    program: what runs the 6507, or None for the interpreter.
    observed: whether to keep frame stacks.
    """

    def __init__(
        self,
        setup: Setup,
        count: int,
        device: torch.device,
        width: int,
        program: Program | None,
        *,
        observed: bool = True,
    ) -> None:
        self.setup, self.count, self.device, self.width, self.program = setup, count, device, width, program
        self._obs_shape = (count, setup.settings.frame_stack, *setup.frame_shape) if observed else (count, 0)
        self._game = setup.pack().to(device)
        self._nothing = self._new(0)
        self.states = self._new(count, STATE_BYTES).zero_()
        self.screens = self._new(count, 2, setup.game.height, WIDTH).zero_()
        self.stacks = self._new(*self._obs_shape).zero_()
        self.faults = self._new(len(Fault), dtype=torch.int32).zero_()

    def field(self, name: str, dtype: torch.dtype = torch.uint8) -> Tensor:
        """Return a view, [N, ...], of one of `STATE_FIELDS`."""
        return self.states[:, STATE_FIELDS[name]].view(dtype)

    def screen(self) -> Tensor:
        """Return the latest frames as colour values, uint8 [N, H, 160]."""
        second = (self.field("console.frame.buffer") & 1).bool()
        return torch.where(second[:, :, None], self.screens[:, 1], self.screens[:, 0])

    def run_script(self, entry: int) -> None:
        """Run the `Script` from its command `entry` in every console."""
        self.run(Phase.RUN_SCRIPT, entry)

    def new_results(self, phases: int, count: int) -> dict[str, Tensor]:
        """Return the tensors that `phases` fill, for so many envs."""
        results = {}
        if phases & Phase.PLAY:
            results["reward"] = self._new(count, dtype=torch.float32)
            flags = ("terminated", "truncated", "ended", "life_lost")
            results |= {flag: self._new(count, dtype=torch.bool) for flag in flags}
        if phases & (Phase.PLAY | Phase.BEGIN):
            results["lives"] = self._new(count, dtype=torch.int32)
        if phases & (Phase.OBSERVE | Phase.BEGIN):
            results["obs"] = self._new(count, *self._obs_shape[1:])
        if phases & Phase.OBSERVE:
            results["final_obs"] = self._new(count, *self._obs_shape[1:])
        return results

    def run(self, phases: int, argument: int = 0, **inputs: Tensor) -> dict[str, Tensor]:
        """Launch `phases` and return the new tensors that they fill, unless `inputs` has those too.

        Without PLAY, every env counts as ended, unless `inputs` says which are.
        """
        results = {} if "obs" in inputs else self.new_results(phases, self.count)
        if phases & Phase.PLAY:
            inputs["spare_screens"] = self._new(self.count, self.setup.game.height, WIDTH)
        elif "ended" not in inputs:
            inputs["ended"] = self._new(self.count, dtype=torch.bool).fill_(True)
        own = {"game": self._game, "states": self.states, "screens": self.screens, "stacks": self.stacks}
        buffers = {**own, "faults": self.faults, **inputs, **results}
        ordered = [buffers.get(name, self._nothing) for name in BUFFERS]
        kernels.launch(ordered, int(phases), argument, self.width, self.program.name if self.program else "")
        return results

    def take_faults(self) -> set[Fault]:
        """Return the faults flagged since the last call. This waits for the device."""
        if self.faults.is_meta:
            return set()
        raised = {fault for fault, flag in zip(Fault, self.faults.tolist(), strict=True) if flag}
        if raised:
            self.faults.zero_()
        return raised

    def _new(self, *shape: int, dtype: torch.dtype = torch.uint8) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)
