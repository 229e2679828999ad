"""What the trainer needs of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rl.agents.optimizers import Updater
from rl.config.sections import Config, LearnerConfig
from rl.device.metrics import Means
from rl.networks.policies import Policy
from rl.storage.replay import Replay
from rl.training.collector import Collector


class Agent(ABC):
    """Acts in a collector's envs and learns from them, one iteration at a time.

    A CUDA graph replays `iterate` without running its Python. So it must not read from the device, upload to it or
    branch on anything that changes, and whatever it changes must be a tensor that is changed in place.
    """

    vector_steps: int  # Steps of every env in one iteration.
    warmup_steps: int  # Agent steps, over all ranks, to collect before the first `iterate`.
    replay: Replay | None = None

    def __init__(self, collector: Collector, network: Policy, config: Config, metric_names: Sequence[str]) -> None:
        self.collector = collector
        self.network = network.to(collector.env.device)
        self.updater = Updater(self.network, config.optimizer, total_steps=config.total_steps, ranks=collector.ranks)
        self.metrics = Means(metric_names, collector.env.device)

    @abstractmethod
    def collect(self) -> None:
        """Take an iteration's env steps."""

    @abstractmethod
    def learn(self) -> None:
        """Make an iteration's updates."""

    def iterate(self) -> None:
        self.collect()
        self.learn()

    def restart_episodes(self) -> None:  # noqa: B027
        """Let nothing that is stored run on into the new episodes that the collector has just begun."""

    def shared_tensors(self) -> list[Tensor]:
        """Return what must start equal on every rank."""
        return list(self.network.state_dict().values())

    def state_dict(self) -> dict[str, Any]:
        """Return the learned state. The collector and the replay are saved apart."""
        return {"network": self.network.state_dict(), "updater": self.updater.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.updater.load_state_dict(state["updater"])


def accelerate(body: nn.Module, config: LearnerConfig, device: torch.device) -> Callable[..., Any]:
    """Return `body` as a function, with the speed options applied. Evaluation goes on using the plain module."""
    forward: Callable[..., Any] = torch.compile(body, dynamic=False) if config.compile else body
    if config.bf16:
        # Autocast's cache of converted weights must not outlive a graph capture.
        forward = torch.autocast(device.type, torch.bfloat16, cache_enabled=False)(forward)
    return forward
