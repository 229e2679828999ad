"""Find what in an agent would break graph capture, device residency or resuming. It needs no GPU."""

import copy
import logging
import pickle
import random
import sys
import sysconfig
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import takewhile, zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from envs.cartpole import CartPoleEnv
from envs.device.trace import Trace, transfer_by
from envs.observations import Obs, zeros
from envs.protocol import DeviceEnv, Step
from rl.agents.base import Agent
from rl.config.schema import flatten
from rl.device.graph import EAGER_CALLS
from rl.errors import UserError
from rl.storage.spaces import Spaces
from rl.training.library import default_tuning, make_trainer
from rl.training.trainer import Trainer

_PLACES = (Path(__file__).parents[1], Path(__file__).parents[2] / "envs", Path(torch.__file__).parents[1])
_NOT_USERS = (*(f"{place}/" for place in _PLACES), f"{sysconfig.get_path('stdlib')}/", "<frozen")

_log = logging.getLogger(__name__)


class AgentError(AssertionError):
    """An agent breaks the contract. The message lists each fault, with its line or its attribute."""


def check_agent(
    agent: str | PathLike[str] | type[Agent],
    env: DeviceEnv | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    tuned_for: str | None = None,
    iterations: int = 4,
) -> None:
    """Run the warm-up, a few iterations and a resume, and raise `AgentError` if anything is wrong.

    The arguments are those of `make_trainer`. `env` is CartPole by default; it must be one that can be saved.
    """
    env = env or CartPoleEnv(8)
    eager = flatten(dict(settings or {})) | {"learner.cuda_graph": False, "learner.compile": False}
    make = partial(make_trainer, agent=agent, settings=eager, tuned_for=tuned_for or default_tuning(env))
    trainer = make(env)
    if not env.capturable or not env.state_dict():
        raise ValueError("check_agent needs an env that stays on its device and can be saved. Leave env out.")
    try:
        # A fault that one stage finds would show again in the next, with a vaguer message.
        if not (faults := list(_check_iterations(trainer, max(iterations, 2)))):
            _check_on_meta(partial(make, _MetaEnv(trainer), settings=eager | {"learner.bf16": False}))
            faults = list(_check_resume(trainer, partial(make, env), iterations))
    except UserError as error:  # From the run on meta, or from the trainer, as for a parameter in no optimizer.
        faults = [str(error)]
    if faults:
        listed = "".join(f"\n- {fault}" for fault in dict.fromkeys(faults))
        raise AgentError(f"{type(trainer.agent).__name__} breaks the contract:{listed}")


def _check_iterations(trainer: Trainer, iterations: int) -> Iterator[str]:
    """A graph replays the operators of one iteration, so all must have the same, and must leave the host out."""
    agent, traces = trainer.agent, []
    host_steps, agent.host_steps = agent.host_steps, ()  # That work may use the host, so it runs outside the traces.
    trainer.refits = False
    for name, optimizer in agent.named_parts(Optimizer).items():
        if any(group.get("capturable") is False for group in optimizer.param_groups):
            yield f"self.{name} counts its steps on the host. Use context.make_updater, or fused and capturable=True."
    while not trainer.learning:
        trainer.iterate()
    for _ in range(EAGER_CALLS):
        trainer.iterate()
    for number in range(iterations):
        before = _attributes(agent)
        with _LocatedTrace(agent) as trace, _Downloads(trace):
            trainer.iterate()
        traces.append(trace)
        yield from trace.faults
        yield from _changes(before, _attributes(agent))
        if host_steps and number == 0:
            agent.run_on_host(host_steps[0])
    agent.host_steps, trainer.refits = host_steps, True
    for other in traces[1:]:
        for index, (first, later) in enumerate(zip_longest(traces[0].calls, other.calls)):
            if first != later:
                line = max(traces[0].lines, other.lines, key=len)[index]
                yield f"{line}: runs with other operators, shapes, tensors or host values in a later iteration."
                return


def _check_on_meta(make: Callable[[], Trainer]) -> None:
    """On the meta device, as on a GPU, a tensor that was made with no device is in the wrong place."""
    try:
        trainer = make()
        # Fused optimizers do not run on meta. With no gradients, a step does nothing.
        with register_optimizer_step_pre_hook(lambda optimizer, *_: optimizer.zero_grad()), _OnDevice(trainer.agent):
            trainer.collect()
            trainer.learn()
    except (RuntimeError, TypeError) as error:  # Meta has no values, no generators, and not every kernel.
        _log.warning("The devices of the agent's tensors were not checked, since it cannot run on meta: %s", error)


def _check_resume(trainer: Trainer, make: Callable[[], Trainer], iterations: int) -> Iterator[str]:
    def train(each: Trainer) -> tuple[dict[str, Any], dict[str, Any]]:
        for _ in range(iterations):
            each.iterate()
        return _attributes(each.agent), each.agent.state_dict()

    def read_rows(columns: dict[str, Tensor]) -> None:
        for name, column in columns.items():
            column.copy_(rows[name])

    state, rows = copy.deepcopy((trainer.state_dict(with_replay=True), trainer.replay_rows()))
    at_save = {name: each.clone() for name, each in _attributes(trainer.agent).items() if isinstance(each, Tensor)}
    attributes, saved = train(trainer)
    resumed = make()
    resumed.load_state_dict(state, read_rows)
    lost = _differing(at_save, _attributes(resumed.agent))
    resumed_attributes, resumed_saved = train(resumed)
    remedy = "Keep each tensor in an attribute of the agent, a module's buffer, or an object that has a state_dict."
    # A tensor that every iteration overwrites need not be saved.
    if unsaved := [name for name in _differing(attributes, resumed_attributes) if name in lost]:
        yield from (f"{name} is not saved, so a resumed run differs. {remedy}" for name in unsaved)
    elif affected := _differing(saved, resumed_saved):
        yield f"self.{affected[0]} differs after a resume, so some state that affects it is not saved. {remedy}"


class _LocatedTrace(Trace):
    """Records each operator with its line, and notes those that involve the host."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        self.lines: list[str] = []  # One for each of `calls`.
        self.faults: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # On the CPU torch's optimizers count on the host. Their `capturable` says whether they would on a GPU.
        if any(module.startswith("torch.optim.") for module, _ in _callers()):
            return func(*args, **kwargs or {})
        self.lines.append(_line(self.agent))
        if transfer := transfer_by(func, args):
            self.faults.append(f"{self.lines[-1]}: {transfer}.")
        return super().__torch_dispatch__(func, types, args, kwargs)


class _Downloads(TorchFunctionMode):
    """Notes copies to the host, which on the CPU dispatch no operator."""

    def __init__(self, trace: _LocatedTrace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.cpu, Tensor.numpy, Tensor.tolist, Tensor.__array__):
            self._trace.faults.append(f"{_line(self._trace.agent)}: copies a tensor to the host.")
        return func(*args, **kwargs or {})


class _OnDevice(_LocatedTrace):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(each, Tensor) and each.is_cpu for each in tree_leaves((args, kwargs))):
            raise UserError(f"{_line(self.agent)}: uses a tensor that was made with no device. Give it context.device.")
        return func(*args, **kwargs or {})


class _MetaEnv(DeviceEnv):
    """Has the spaces of a trainer's env, on the meta device."""

    def __init__(self, trainer: Trainer) -> None:
        env, mask = trainer.env, trainer.agent.context.action_mask
        self.num_envs, self.frame_stack, self.device = env.num_envs, env.frame_stack, torch.device("meta")
        self.single_observation_space, self.single_action_space = env.single_observation_space, env.single_action_space
        self._obs = zeros(env.single_observation_space, env.num_envs, device=self.device)
        masks = torch.ones(self.num_envs, Spaces.of(env).num_actions, dtype=torch.bool, device=self.device)
        self._info = {} if mask is None else {"action_mask": masks}

    def reset(self, **_: Any) -> tuple[Obs, dict[str, Any]]:
        return self._obs, self._info

    def step(self, actions: Tensor) -> Step:
        zero = actions.new_zeros(self.num_envs)
        return Step(self._obs, zero.float(), zero.bool(), zero.bool(), self._info)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """There is none."""


def _attributes(agent: Agent) -> dict[str, Any]:
    """Return by name the tensors and host values in the agent, its containers and the user's objects among them."""

    def search(name: str, value: Any, above: set[int]) -> Iterator[tuple[str, Any]]:
        inner: dict[str, Any] = {}
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, np.ndarray | np.random.Generator | random.Random | np.number | int | float | str | None):
            yield name, pickle.dumps(value)
        elif isinstance(value, list | tuple | dict | set | deque):
            yield name, len(value)
            items = value.items() if isinstance(value, dict) else enumerate(value)
            inner = {f"[{key!r}]": each for key, each in items}
        elif _is_users(type(value).__module__, agent):
            inner = {f".{key}": each for key, each in getattr(value, "__dict__", {}).items()}
        for suffix, each in inner.items():
            if id(each) not in above:
                yield from search(name + suffix, each, above | {id(value)})

    generators = {"random": pickle.dumps(random.getstate()), "numpy.random": pickle.dumps(np.random.get_state())}
    return generators | dict(search("self", agent, set()))


def _changes(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for name, value in after.items():
        if before.get(name) is value or (name.endswith("]") and name not in before):
            continue  # A new item shows in its container's length.
        if isinstance(value, Tensor):
            yield f"{name} is bound to a new tensor. Make it in __init__, and change it in place with .copy_()."
        elif before.get(name) != value and name.startswith("self."):
            yield f"{name} changes on the host, which a graph skips. Keep it in a tensor."
        elif before.get(name) != value:
            yield f"An iteration draws from {name}, and a graph would repeat one draw forever. Use torch.rand."


def _differing(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """Return the names whose trees of tensors and plain values differ."""

    def equal(a: Any, b: Any) -> bool:
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            return a.shape == b.shape and torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
        return a == b

    return [name for name in first if not all(map(equal, tree_leaves(first[name]), tree_leaves(second.get(name))))]


def _is_users(module: str, agent: Agent) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or "<frozen"
    return module == type(agent).__module__ or not file.startswith(_NOT_USERS)


def _callers() -> list[tuple[str, str]]:
    """Return the module and the line of each running function, from the innermost out to the trainer."""
    frames = traceback.walk_stack(sys._getframe())
    callers = ((frame.f_globals.get("__name__", ""), f"{frame.f_code.co_filename}:{line}") for frame, line in frames)
    return [each for each in takewhile(lambda each: each[0] != Trainer.__module__, callers) if each[0] != __name__]


def _line(agent: Agent) -> str:
    """Return the innermost running line of the user's, or else of this package's."""
    callers = _callers()
    own = (line for module, line in callers if _is_users(module, agent))
    return next(own, None) or next((line for module, line in callers if module.startswith("rl.")), "The trainer")
