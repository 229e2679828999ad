"""An agent in its envs: iterations, their statistics, and the state that continues them exactly."""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from envs.protocol import DeviceEnv
from rl.agents import build_agent
from rl.config.sections import Config
from rl.device.distributed import ALONE, Ranks
from rl.device.graph import Graphed
from rl.device.metrics import drain
from rl.device.seeds import derive_seed
from rl.errors import EnvError
from rl.networks.policies import Policy
from rl.training.collector import Collector

_log = logging.getLogger(__name__)


class Report(NamedTuple):
    scalars: dict[str, float]  # Means since the last report, by TensorBoard tag.
    episodes: int  # How many ended in that time.


class Trainer:
    """Training without files. It seeds and draws from torch's global generators, so run one trainer at a time."""

    def __init__(self, config: Config, env: DeviceEnv, ranks: Ranks = ALONE) -> None:
        self.config, self.env, self.device, self.ranks = config, env, env.device, ranks
        collector = Collector(env, config.agent, seed=self._seed("envs"), ranks=ranks)
        torch.manual_seed(self._seed("torch"))
        # Ranks may share memory, so each must see what the others have left of it.
        with ranks.in_turn():
            self.agent = build_agent(collector, config)
        ranks.broadcast_tensors(self.agent.shared_tensors())
        self.steps_per_iteration = self.agent.vector_steps * collector.total_envs
        self.seconds = 0.0  # Of the run so far, kept by whoever drives it.
        # The host's copy of the collector's count, so that it never has to ask the device.
        self.steps = 0
        self._learning_starts = self.agent.warmup_steps
        self._graphed = self._new_graph()
        if isinstance(env.unwrapped, DeviceEnv):
            holds_steps = self._graphed is not None and env.capturable
            env.unwrapped.expect_steps(None if holds_steps else config.total_steps // collector.total_envs)

    @property
    def policy(self) -> Policy:
        """The network being trained."""
        return self.agent.network

    @property
    def learning(self) -> bool:
        """Whether the warm-up is over, so that the next iteration updates the network."""
        return self.steps >= self._learning_starts

    @property
    def captured(self) -> bool:
        """Whether iterations, or with an env on the host their updates, are now replays of a CUDA graph."""
        return self._graphed is not None and self._graphed.captured

    def iterate(self) -> None:
        """Queue one iteration on the device, without waiting for it."""
        agent = self.agent
        try:
            if not self.learning:
                if self.config.network.normalize_input and self.steps < agent.warmup_steps:
                    agent.network.scaler.calibrate(agent.collector.obs, self.ranks.concatenate)
                agent.collect()
            elif self.env.capturable:
                (self._graphed or agent.iterate)()
            else:
                agent.collect()
                (self._graphed or agent.learn)()
        except EnvError:
            agent.collector.abandon_env(steps=self.steps)
            raise
        self.steps += self.steps_per_iteration

    def report(self) -> Report:
        """Wait for the device and fetch the statistics. Raises `FloatingPointError` if training has diverged."""
        (learned, _), (played, episodes) = drain(self.agent.metrics, self.agent.collector.episodes, ranks=self.ranks)
        self.env.raise_if_faulted()
        for tag, value in learned.items():
            if not math.isfinite(value):
                raise FloatingPointError(f"{tag} is {value}")
        if self.agent.replay:
            self.agent.replay.raise_if_faulted()
        return Report(learned | played, episodes)

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the network's state dict on the CPU."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.agent.network.state_dict().items()}

    def state_dict(self, *, with_replay: bool) -> dict[str, Any]:
        """Return all state but the replay's rows. Most of the tensors are live: save them before the next iteration."""
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "learning_starts": self._learning_starts,
            "agent": self.agent.state_dict(),
            "collector": self.agent.collector.state_dict(),
            "replay": self.agent.replay.state_dict() if self.agent.replay and with_replay else None,
            "device_type": self.device.type,
            "random": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else torch.get_rng_state(),
        }

    def load_state_dict(self, state: dict[str, Any], read_rows: Callable[[dict[str, Tensor]], None]) -> None:
        """Continue a new trainer from `state`. `read_rows` fills the tensors it is given with the replay's rows."""
        self.steps, self.seconds, self._learning_starts = state["steps"], state["seconds"], state["learning_starts"]
        collector, replay = self.agent.collector, self.agent.replay
        self.agent.load_state_dict(state["agent"])
        collector.load_state_dict(state["collector"])

        lost_replay = replay is not None and state["replay"] is None
        if lost_replay:
            self._learning_starts = self.steps + self.agent.warmup_steps
            _log.warning("The checkpoint has no replay. Learning goes on after %d steps.", self.agent.warmup_steps)
        elif replay:
            replay.load_state_dict(state["replay"])
            read_rows(replay.filled_rows())
            replay.rebuild()
        if lost_replay or not state["collector"]["env"]:
            _log.warning("The episodes that were under way start again.")
            collector.restart(seed=self._seed(f"envs at {self.steps}"))
            self.agent.restart_episodes()

        if state["device_type"] != self.device.type:
            _log.warning("The checkpoint is from %s, so torch's random streams are seeded anew.", state["device_type"])
            torch.manual_seed(self._seed(f"torch at {self.steps}"))
        elif self.device.type == "cuda":
            torch.cuda.set_rng_state(state["random"], self.device)
        else:
            torch.set_rng_state(state["random"])
        # An earlier graph would go on using the optimizer's old tensors.
        self._graphed = self._new_graph()

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.config.seed, purpose if self.ranks.leads else f"{purpose} of rank {self.ranks.rank}")

    def _new_graph(self) -> Graphed | None:
        if self.device.type != "cuda" or not self.config.learner.cuda_graph:
            return None
        if self.env.capturable:
            return Graphed(self.agent.iterate, self.device)
        return Graphed(self.agent.learn, self.device, "learner")
