"""An agent in its envs: iterations, their statistics, and the state that continues them exactly."""

import logging
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from envs.protocol import DeviceEnv
from rl.agents.updater import Updater
from rl.config.sections import Config
from rl.device.distributed import ALONE, Ranks
from rl.device.graph import EAGER_CALLS, Graphed
from rl.device.kernels import chosen_kernels
from rl.device.metrics import Means, drain
from rl.device.seeds import (
    RngScope,
    default_generator,
    derive_seed,
    restore_host_states,
    seed_generators,
    storable_host_states,
)
from rl.errors import UserError
from rl.networks.acting import Policy
from rl.networks.scaling import Scaler
from rl.storage.replay import Replay
from rl.storage.rollout import Rollout
from rl.training.building import build_agent, context_of, share_state
from rl.training.collector import Collector
from rl.training.finite import may_mend_observations
from rl.training.overlap import Overlap
from rl.training.unused import warn_after_first_update, warn_of_unused

_log = logging.getLogger(__name__)


class Report(NamedTuple):
    scalars: dict[str, float]  # Means since the last report, by TensorBoard tag.
    episodes: int  # How many ended in that time.


class Trainer:
    """Training without files. While it works, the global generators are its own: several trainers can take turns."""

    def __init__(self, config: Config, env: DeviceEnv, ranks: Ranks = ALONE) -> None:
        self.config, self.env, self.device, self.ranks = config, env, env.device, ranks
        self._owner = RngScope(self.device)
        self.activate()
        seed_generators(self._seed("first episodes"), self.device)
        self.collector = collector = Collector(
            env,
            seed=self._seed("envs"),
            ranks=ranks,
            clip_rewards=config.agent.clip_rewards,
            reward_scale=config.agent.reward_scale,
            terminal_on_life_loss=config.agent.terminal_on_life_loss,
            action_masks=bool(config.agent.action_masks),
            state_size=config.network.state_size,
        )
        seed_generators(self._seed("torch"), self.device)
        context = context_of(config, collector, ranks)
        # Ranks may share memory, so each must see what the others have left of it.
        with ranks.in_turn():
            self.agent = build_agent(config, context)
        share_state(self.agent, ranks)
        self.replays = self.agent.named_parts(Replay)
        collector.needs_finite_obs = not may_mend_observations(self.policy)
        self._begin_episodes()

        self._overlap = Overlap(self.agent, collector) if config.learner.overlap else None
        self._acting_generator = context.generator
        if context.generator:
            context.generator.manual_seed(self._seed("acting"))
        self.steps_per_iteration = self.agent.vector_steps * collector.total_envs
        self.warmup_steps = self._warmup_steps()
        self.seconds = 0.0  # Of the run so far, kept by whoever drives it.
        # The host's copy of the collector's count, so that it never has to ask the device.
        self.steps = 0
        self._learning_starts = self.warmup_steps
        self._scalers = self._find_scalers() if config.network.normalize_input else []
        self.measures_input = True  # False if its scale came with another run's weights.
        self._metrics: Means | None = None  # The first update names them.
        self._updating_iterations = 0  # Of this process.
        self._warned: set[str] = set()
        warn_of_unused(config, self.agent)
        self._graphed = self._new_graph()
        if isinstance(env.unwrapped, DeviceEnv):
            env.unwrapped.expect_steps(None if self.is_one_graph else config.total_steps // collector.total_envs)

    @property
    def policy(self) -> Policy:
        """The network being trained."""
        return self.agent.policy

    @property
    def learning(self) -> bool:
        """Whether the warm-up is over, so that the next iteration updates the network."""
        return self.steps >= self._learning_starts

    def learns_by(self, total_steps: int) -> bool:
        """Whether an iteration that begins before that step updates the network."""
        warmup_iterations = max(0, -(-(self._learning_starts - self.steps) // self.steps_per_iteration))
        return self.steps + warmup_iterations * self.steps_per_iteration < total_steps

    @property
    def has_settled(self) -> bool:
        """Whether it holds all the memory that training will take."""
        return self._updating_iterations > EAGER_CALLS + 1

    @property
    def captured(self) -> bool:
        """Whether iterations, or with an env on the host their updates, are now replays of a CUDA graph."""
        return self._graphed is not None and self._graphed.captured

    @property
    def is_one_graph(self) -> bool:
        """Whether a whole iteration is, or will be, one CUDA graph. The host is then free to queue other work."""
        return self._graphed is not None and self.env.capturable

    def activate(self) -> None:
        """Take over the global generators from whichever trainer has them."""
        self._owner.activate()

    def iterate(self) -> None:
        """Queue one iteration on the device, without waiting for it."""
        self.activate()
        was_learning = self.learning
        try:
            with self.ranks.watching(), chosen_kernels(self.config.learner, self.device):
                self._iterate()
        except BaseException:
            with suppress(RuntimeError):  # The device itself may have failed.
                self.collector.abandon_iteration(steps=self.steps)
            for rollout in self.agent.named_parts(Rollout).values():
                rollout.rewind()
            raise
        self.steps += self.steps_per_iteration
        self._updating_iterations += was_learning
        if was_learning and self._updating_iterations == 1:
            warn_after_first_update(self.config, list(self.replays.values()), has_lives=self.collector.has_lives)

    @torch.no_grad()
    def collect(self) -> None:
        """Take an iteration's env steps."""
        if self._overlap:
            self._overlap.iterate(None)
            return
        for _ in range(self.agent.vector_steps):
            self.agent.store(self.collector.step(self.agent.act(self.collector.obs)))

    def learn(self) -> None:
        """Make an iteration's updates."""
        for _ in range(self.agent.updates_per_iteration):
            self._add_metrics(self.agent.learn() or {})

    def report(self) -> Report:
        """Wait for the device and fetch the statistics. Raises `FloatingPointError` if training has diverged."""
        with self.ranks.watching():
            return self._report()

    def _report(self) -> Report:
        collector = self.collector
        collector.require_finite()
        if collector.masks:
            collector.masks.require_actions()
        groups = (self._metrics or Means([], self.device), *collector.statistics.groups)
        (learned, _), *drained = drain(*groups, ranks=self.ranks)
        played, episodes = collector.statistics.summarize(drained)
        self.env.raise_if_faulted()
        self._require_finite({tag: math.isfinite(value) for tag, value in learned.items()})
        for replay in self.replays.values():
            replay.raise_if_faulted()
        for topic, concern in self.diagnostics().items() if learned and self.ranks.leads else ():
            if topic not in self._warned:
                self._warned.add(topic)
                _log.warning(concern)
        return Report(learned | played, episodes)

    def require_sound(self) -> None:
        """Raise if the state is not worth saving. The last update can spoil the weights before any loss shows it."""
        with self.ranks.watching():
            self.collector.require_finite()
        self._require_finite({"a weight": all(each.isfinite().all() for each in self.policy.state_dict().values())})

    def count_updates(self) -> int | None:
        """Return the gradient steps so far, if the agent's updaters count them. This waits for the device."""
        updaters = self.agent.named_parts(Updater).values()
        return sum(int(updater.count) for updater in updaters) if updaters else None

    def weights(self) -> dict[str, Tensor]:
        """Return a copy of the policy's state dict on the CPU."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.policy.state_dict().items()}

    def replay_rows(self) -> dict[str, Tensor]:
        """Return views of all that the replays hold."""
        return {
            column if name == "replay" else f"{name}/{column}": rows
            for name, replay in self.replays.items()
            for column, rows in replay.filled_rows().items()
        }

    def state_dict(self, *, with_replay: bool) -> dict[str, Any]:
        """Return all state but `replay_rows`. Most of the tensors are live: save them before the next iteration."""
        self.activate()
        return {
            "steps": self.steps,
            "seconds": self.seconds,
            "learning_starts": self._learning_starts,
            "measures_input": self.measures_input,
            "agent": self.agent.state_dict(),
            "collector": self.collector.state_dict(),
            "replays": {name: replay.state_dict() for name, replay in self.replays.items() if with_replay},
            "device_type": self.device.type,
            "random": default_generator(self.device).get_state(),
            "acting_random": self._acting_generator and self._acting_generator.get_state(),
            "host_random": storable_host_states(),
        }

    def load_state_dict(self, state: dict[str, Any], read_rows: Callable[[dict[str, Tensor]], None]) -> None:
        """Continue a new trainer from `state`. `read_rows` fills the tensors it is given with the `replay_rows`."""
        self.activate()
        self.steps, self.seconds, self._learning_starts = state["steps"], state["seconds"], state["learning_starts"]
        self.measures_input = state["measures_input"]
        self.agent.load_state_dict(state["agent"])
        self.collector.load_state_dict(state["collector"])

        lost_replay = bool(self.replays) and not state["replays"]
        if lost_replay:
            self._learning_starts = self.steps + self.warmup_steps
            _log.warning("The checkpoint has no replay. Learning goes on after %d steps.", self.warmup_steps)
        elif self.replays:
            for name, replay in self.replays.items():
                replay.load_state_dict(state["replays"][name])
            read_rows(self.replay_rows())
            for replay in self.replays.values():
                replay.rebuild()
        seed_generators(self._seed(f"torch at {self.steps}"), self.device)
        if state["host_random"]:
            restore_host_states(state["host_random"])
        if lost_replay or not state["collector"]["env"]:
            _log.warning("The episodes that were under way start again.")
            self.collector.restart(seed=self._seed(f"envs at {self.steps}"))
            self._begin_episodes()

        if state["device_type"] != self.device.type:
            _log.warning("The checkpoint is from %s, so torch's random streams are seeded anew.", state["device_type"])
            default_generator(self.device).manual_seed(self._seed(f"torch at {self.steps}"))
        else:
            default_generator(self.device).set_state(state["random"])
        if self._acting_generator:
            self._acting_generator.manual_seed(self._seed(f"acting at {self.steps}"))
            if state["acting_random"] is not None:
                self._acting_generator.set_state(state["acting_random"])
        # An earlier graph would go on using the optimizer's old tensors.
        self._graphed = self._new_graph()

    def diagnostics(self) -> dict[str, str]:
        concerns = self.agent.diagnostics()
        if self.collector.masks and self.collector.masks.were_broken():
            title = type(self.agent).__qualname__
            concerns["masks"] = f"{title}.act chose an action that the env forbids. Make it heed context.action_mask."
        return concerns

    def _require_finite(self, checks: dict[str, bool]) -> None:
        for what, is_finite in checks.items():
            if not is_finite:
                self.collector.require_finite(has_diverged=True)
                raise FloatingPointError(f"{what} is not finite")

    def _iterate(self) -> None:
        if not self.learning:
            if self.measures_input and self.steps < self.warmup_steps:
                for scaler in self._scalers:
                    scaler.calibrate(self.collector.obs, self.ranks.concatenate)
            self.collect()
        elif (graphed := self._graphed) is None:
            self._collect_and_learn(self.learn)
        else:
            was_captured = graphed.captured
            if self.env.capturable:
                graphed(lambda: self._collect_and_learn(self.learn))
            else:
                self._collect_and_learn(lambda: graphed(self.learn))
            if graphed.captured and not was_captured:
                _log.info("Captured the %s as one CUDA graph.", graphed.what)

    def _collect_and_learn(self, learn: Callable[[], None]) -> None:
        if self._overlap:
            self._overlap.iterate(learn)
        else:
            self.collect()
            learn()

    def _add_metrics(self, logs: Mapping[str, Tensor]) -> None:
        title = f"{type(self.agent).__qualname__}.learn"
        if not isinstance(logs, Mapping) or not all(isinstance(value, Tensor) for value in logs.values()):
            raise UserError(f"{title} must return a dict of tensors, such as {{'loss': loss}}, with no .item().")
        tags = tuple(name if "/" in name else f"train/{name}" for name in logs)
        self._metrics = self._metrics or Means(tags, self.device)
        if tags != self._metrics.names:
            raise UserError(f"{title} returned {list(logs)}, and other names before. Return the same on every call.")
        if logs:
            self._metrics.add([value.detach().float().mean() if value.ndim else value for value in logs.values()])

    @torch.no_grad()
    def _begin_episodes(self) -> None:
        """Let nothing that is stored run on into the episodes that the collector has just begun."""
        for replay in self.replays.values():
            replay.begin(self.collector.obs)
        for rollout in self.agent.named_parts(Rollout).values():
            rollout.begin(self.collector.obs)
        self.agent.begin(self.collector.obs)

    def _warmup_steps(self) -> int:
        needs = [replay.n_step * self.collector.total_envs for replay in self.replays.values()]
        if self.replays and self.config.replay:
            needs.append(self.config.replay.min_size)
        if self._overlap:  # The first update has only what was collected before its iteration.
            needs.append(self.steps_per_iteration)
        return max([self.agent.warmup_steps, *needs])

    def _find_scalers(self) -> list[Scaler]:
        modules = [inner for module in self.agent.named_parts(nn.Module).values() for inner in module.modules()]
        scalers = list(dict.fromkeys(module for module in modules if isinstance(module, Scaler)))
        if not scalers or not self.warmup_steps:
            lack = (
                "observations to measure. Give the agent warm-up steps" if scalers else "one of our networks. Use one"
            )
            raise UserError(f"network.normalize_input=true needs {lack}, or set network.normalize_input=false.")
        return scalers

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.config.seed, purpose if self.ranks.leads else f"{purpose} of rank {self.ranks.rank}")

    def _new_graph(self) -> Graphed | None:
        if self.device.type != "cuda" or not self.config.learner.cuda_graph:
            return None
        return Graphed(self.device, "iteration" if self.env.capturable else "learner")
