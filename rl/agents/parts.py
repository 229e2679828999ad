"""The parts that an agent holds: finding them among its attributes, and saving and restoring them."""

from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rl.agents.base import Agent
from rl.agents.updater import Updater, match_layouts
from rl.storage.replay import Replay
from rl.storage.rollout import Rollout

T = TypeVar("T")
# A replay is a part too, but is too large to be saved with these.
_SAVED = (nn.Module, Updater, Optimizer, Rollout, Tensor, torch.Generator)


def find_parts(agent: Agent, kind: type[T] | tuple[type, ...] = (*_SAVED, Replay)) -> dict[str, T]:
    """Return the parts of that kind by name, from the attributes and from lists, tuples and dicts among them."""

    def search(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, kind):
            yield name, value
        elif isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from search(f"{name}.{key}", item)

    return dict(found for name, value in vars(agent).items() for found in search(name, value))


def shared_tensors(agent: Agent) -> list[Tensor]:
    """Return what must start equal on every rank."""
    weights = [tensor for module in find_parts(agent, nn.Module).values() for tensor in module.state_dict().values()]
    return [*weights, *find_parts(agent, Tensor).values()]


def state_of(agent: Agent) -> dict[str, Any]:
    """Return the state of all but the replays. Most of its tensors are live."""
    parts: dict[str, Any] = find_parts(agent, _SAVED)
    return {name: state for name, part in parts.items() if (state := _state(part)) is not None}


@torch.no_grad()
def load_state(agent: Agent, state: dict[str, Any]) -> None:
    parts: dict[str, Any] = find_parts(agent, _SAVED)
    if unmatched := sorted(state.keys() ^ state_of(agent).keys()):
        lack = "is not made by its constructor" if unmatched[0] in state else "was not saved"
        raise ValueError(f"the agent's {unmatched[0]} {lack}")
    for name, saved in state.items():
        part = parts[name]
        if isinstance(part, Tensor):
            if part.shape != saved.shape:
                raise ValueError(f"the agent's {name} has shape {list(part.shape)}, and had {list(saved.shape)}")
            part.copy_(saved)
        elif isinstance(part, torch.Generator):
            part.set_state(saved)
        else:
            part.load_state_dict(saved)
        if isinstance(part, Optimizer):
            match_layouts(part)


def _state(part: Any) -> Any:
    if isinstance(part, Tensor):
        return part.detach()
    return part.get_state() if isinstance(part, torch.Generator) else part.state_dict()
