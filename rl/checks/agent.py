"""Tell the author of an agent what would break graph capture, residency or resuming. It needs no GPU."""

import copy
import dis
from collections.abc import Callable, Mapping
from itertools import zip_longest
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from envs.cartpole import CartPoleEnv
from envs.protocol import DeviceEnv
from rl.agents.base import Agent
from rl.checks.watching import Watcher
from rl.config.compose import build_config
from rl.config.schema import flatten
from rl.device.graph import EAGER_CALLS
from rl.training.library import default_tuning, make_trainer
from rl.training.trainer import Trainer


class AgentError(AssertionError):
    """An agent breaks the contract. The message lists each way, with its line."""


def check_agent(
    agent: str | PathLike[str] | type[Agent],
    env: DeviceEnv | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    tuned_for: str | None = None,
    iterations: int = 4,
) -> None:
    """Run the warm-up and a few iterations, and raise `AgentError` if anything is wrong.

    The arguments are those of `make_trainer`. `env` is CartPole by default; it must be one that can be saved.
    """
    env = env or CartPoleEnv(8)
    tuned_for = tuned_for or default_tuning(env)
    eager = flatten(dict(settings or {})) | {"learner.cuda_graph": False, "learner.compile": False}
    named = {key: value for key, value in eager.items() if key.startswith("agent.")}
    agent_class = build_config(named | {"agent": agent, "env": tuned_for}).agent.agent_class
    watcher = Watcher(agent_class)
    with watcher.construction():
        trainer = make_trainer(env, agent, eager, tuned_for=tuned_for)
    if not env.capturable or not env.state_dict():
        raise ValueError("check_agent needs an env that stays on its device and can be saved. Leave env out.")
    watcher.note_unplaced(list(trainer.agent.named_parts(Tensor).values()))
    _check_optimizers(trainer, watcher)

    while not trainer.learning:
        trainer.iterate()
    for _ in range(EAGER_CALLS):
        trainer.iterate()
    _check_iterations(trainer, watcher, iterations)
    # What has been found so far would explain a difference better than this can.
    if not watcher.problems:
        _check_resuming(trainer, lambda: make_trainer(env, agent, eager, tuned_for=tuned_for), watcher, iterations)
    if watcher.problems:
        raise AgentError(f"{agent_class.__name__} breaks the contract:" + "".join(f"\n- {p}" for p in watcher.problems))


def _check_optimizers(trainer: Trainer, watcher: Watcher) -> None:
    for name, optimizer in trainer.agent.named_parts(Optimizer).items():
        # On the CPU torch refuses `capturable`, unless the optimizer is fused.
        if any(group.get("capturable") is False for group in optimizer.param_groups):
            remedy = "Use context.make_updater, or pass fused=True and capturable=True."
            watcher.note(_where_made(trainer.agent, name), f"self.{name} counts its steps on the host. {remedy}")


def _check_iterations(trainer: Trainer, watcher: Watcher, iterations: int) -> None:
    traces = []
    for _ in range(max(iterations, 2)):
        with watcher.iteration(trainer.agent) as trace:
            trainer.iterate()
        traces.append(trace)
    if watcher.problems:
        return
    first, *others = traces
    for other in others:
        for index, (ours, theirs) in enumerate(zip_longest(first.calls, other.calls)):
            if ours != theirs:
                line = max(first.lines, other.lines, key=len)[index]
                watcher.note(line, "runs with other operators, shapes or host values in a later iteration.")
                return


def _check_resuming(trainer: Trainer, make_another: Callable[[], Trainer], watcher: Watcher, iterations: int) -> None:
    def go_on(each: Trainer) -> dict[str, Any]:
        for _ in range(iterations):
            each.iterate()
        return each.agent.state_dict()

    def read_rows(columns: dict[str, Tensor]) -> None:
        for name, column in columns.items():
            column.copy_(rows[name])

    state = copy.deepcopy(trainer.state_dict(with_replay=True))
    rows = {name: column.clone() for name, column in trainer.replay_rows().items()}
    expected = go_on(trainer)
    resumed = make_another()
    resumed.load_state_dict(state, read_rows)
    for name, found in go_on(resumed).items():
        pairs = zip(tree_leaves(found), tree_leaves(expected[name]), strict=True)
        if not all(torch.equal(a, b) if isinstance(a, Tensor) else a == b for a, b in pairs):
            cause = "Some state is not saved: keep each tensor in an attribute of the agent, or in a module's buffer."
            watcher.note(_where_made(trainer.agent, name), f"self.{name} goes on otherwise after a resume. {cause}")
            return


def _where_made(agent: Agent, name: str) -> str:
    """Return the line of a constructor that first mentions the attribute."""
    for owner in type(agent).__mro__:
        if code := getattr(vars(owner).get("__init__"), "__code__", None):
            for instruction in dis.get_instructions(code):
                if instruction.opname == "STORE_ATTR" and instruction.argval == name.partition(".")[0]:
                    return f"{code.co_filename}:{instruction.positions and instruction.positions.lineno}"
    return type(agent).__qualname__
