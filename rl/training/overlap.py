"""Collect an iteration's steps while the learner makes its updates."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from envs.device.streams import Branches
from rl.agents.base import Agent
from rl.device.graph import EAGER_CALLS
from rl.errors import UserError
from rl.storage.transition import Transition
from rl.training.collector import Collector


class Overlap:
    """Runs env collection and the learner's updates concurrently, with a result that does not depend on their timing.

    Neither writes what the other reads: the actor has a copy of the weights and, on a CPU, a generator of its own. Its
    transitions are stored, and its steps counted, once both are done.
    """

    def __init__(self, agent: Agent, collector: Collector) -> None:
        self._agent, self._collector, self._context = agent, collector, agent.context
        if not self._context.actors:
            raise UserError(
                f"learner.overlap=true needs an agent that acts through context.make_actor, and "
                f"{type(agent).__qualname__} does not. Change that, or set learner.overlap=false."
            )
        self._branches = Branches(self._context.device, 2)
        self._learner = ThreadPoolExecutor(1, "learner")
        self._calls = 0

    def iterate(self, learn: Callable[[], None] | None) -> None:
        """Run one iteration. `learn` is None in the warm-up."""
        self._refresh_actors()
        transitions: list[Transition] = []
        if learn:
            self._side_by_side(learn, lambda: transitions.extend(self._play()))
        else:
            transitions = self._play()
        with torch.no_grad():
            for transition in transitions:
                self._agent.store(transition)
        self._collector.steps += len(transitions) * self._collector.total_envs

    def _side_by_side(self, learn: Callable[[], None], play: Callable[[], None]) -> None:
        self._calls += 1
        is_early = self._calls <= EAGER_CALLS
        if is_early:
            play = partial(self._checked, play)
        # Compiling, which the first calls may do, is not safe beside other work.
        if self._context.device.type != "cpu" or is_early or torch.get_num_threads() == 1:
            self._branches.run([learn, play])
        else:
            # The env stays on this thread, which some simulators insist on.
            learning = self._learner.submit(learn)
            try:
                play()
            finally:
                wait([learning])
            learning.result()

    @torch.no_grad()
    def _play(self) -> list[Transition]:
        agent, collector = self._agent, self._collector
        return [collector.play(agent.act(collector.obs)) for _ in range(agent.vector_steps)]

    @torch.no_grad()
    def _refresh_actors(self) -> None:
        for module, copy in self._context.actors:
            torch._foreach_copy_(_tensors(copy), _tensors(module))

    def _checked(self, play: Callable[[], None]) -> None:
        """Refuse acting that would race with the learner."""

        def refuse(*_: object) -> None:
            raise _refusal("run the network that is being trained. Use what context.make_actor returns")

        before = self._global_draws()
        with ExitStack() as hooks:
            for module, _ in self._context.actors:
                hooks.enter_context(module.register_forward_pre_hook(refuse))
            play()
        if self._global_draws() != before:
            raise _refusal("draw from torch's global generator on a CPU, nor may the env. Use context.generator")

    def _global_draws(self) -> list[int] | None:
        return torch.get_rng_state().tolist() if self._context.generator else None


def _refusal(what: str) -> UserError:
    return UserError(f"With learner.overlap=true, acting must not {what}, or set learner.overlap=false.")


def _tensors(module: torch.nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]
