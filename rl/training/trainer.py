"""The training loop: iterations, their statistics, and the state that resumes them exactly."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from envs.protocol import DeviceEnv
from rl.agents.built_in import BuiltInAgent
from rl.config.sections import Config
from rl.datasets.recorder import Recorder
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
from rl.networks.rewards import RewardScale
from rl.networks.scaling import Scaler
from rl.storage.protocol import Storage
from rl.training.agent_curves import agent_curves, tag_of
from rl.training.building import build_agent, has_head_per_choice, make_context, require_loadable, share_state
from rl.training.collector import Collector
from rl.training.finite import accepts_nan
from rl.training.gradients import run_with_optimizers
from rl.training.offline import Dataset, OfflineSource, facts_of
from rl.training.overlap import Overlap
from rl.training.source import Report, Source
from rl.training.unused import refuse_unused, unused_offline, unused_once_built, unused_once_learning

# The input's scale and the agent's ranges are checked after each so many vector steps, on so many observations.
_REFIT_PERIOD, _REFIT_ROWS = 64, 128
# The logs that are converted to the env's units.
_VALUE_TAGS = ("q_value", "value")

_log = logging.getLogger(__name__)


class Trainer:
    """Trains an agent, and writes no files. Each trainer has its own state of the global generators.

    `env` is a live env, or a `Source` that stands in for its collector. Only the first gives it `env` and `collector`.
    With `config.dataset`, the env only gives its spaces and is never stepped, and a step is one update.
    """

    def __init__(self, config: Config, env: DeviceEnv | Source, ranks: Ranks = ALONE) -> None:
        self.config, self.device, self.ranks = config, env.device, ranks
        self._rng_scope = RngScope(self.device)
        self.activate()
        source = env if isinstance(env, Source) else self._make_collector(env)
        self._dataset = dataset = Dataset(config, self.collector) if config.dataset or config.prefill else None
        if dataset and config.dataset:
            refuse_unused(config, unused_offline())
            config, source = dataset.sized(config), OfflineSource(self.collector, dataset)
        self._source = source
        seed_generators(self._seed("torch"), self.device)
        facts = ("num_envs", "truncation_gap", "steps", "action_mask", "recall")
        context = make_context(config, source.spaces, ranks=ranks, **{name: getattr(source, name) for name in facts})
        # Ranks may share memory, so each must see what the others have left of it.
        with ranks.in_turn():
            self.agent = build_agent(config, context)
        refuse_unused(config, unused_once_built(config, self.agent))
        share_state(self.agent, ranks)
        self._storage: dict[str, Storage] = self.agent.named_parts(Storage)
        # Those that a checkpoint holds. An offline run reads its dataset again.
        self.replays = {name: each for name, each in self._storage.items() if each.is_replay and not config.dataset}
        if dataset:
            dataset.fill(self.agent)
        if config.dataset:
            self.agent.vector_steps = self.agent.updates_per_iteration = 1
        else:
            self._begin_episodes()
        self._agent_state(with_replay=True)  # Refuses now what could not be saved later.

        if config.learner.overlap and not isinstance(source, Collector):
            raise UserError("learner.overlap=true needs a live env to step beside the updates. Set it to false.")
        self._overlap = Overlap(self.agent, self.collector) if config.learner.overlap else None
        self.recorder = self._make_recorder() if config.record else None
        if context.generator:
            context.generator.manual_seed(self._seed("acting"))
        self.steps_per_iteration = self.agent.vector_steps * source.total_envs
        self.warmup_steps = self._learning_starts = self._warmup_steps()
        self.seconds = 0.0  # Of the run so far, kept by whoever drives it.
        self.steps = 0  # The host's copy of the source's count, so that it never has to ask the device.
        self._host_work_done = -1  # `run_on_host` has been called for all host steps up to this one.
        self._scalers = self._find_scalers() if config.network.normalize_input else []
        self.measures_input = True  # False if its scale came with another run's weights.
        is_built_in = isinstance(self.agent, BuiltInAgent)
        self._reward_scale: Any = self.policy.reward_scale if is_built_in else RewardScale(config.agent.reward_scale)
        self.refits = True  # False leaves out the periodic checks of ranges, so that all iterations are alike.
        self._metrics: Means | None = None  # The first update names them.
        self._updating_iterations = 0  # Of this process.
        self._warned: set[str] = set()
        self._graphed = self._new_graph()
        if not isinstance(env, Source):
            self.policy._needs_tensors = not self.collector.env_record().is_direct
        if isinstance(source, Collector):
            source.needs_finite_obs = not accepts_nan(self.policy)
            if isinstance(inner := source.env.unwrapped, DeviceEnv):
                inner.expect_steps(None if self.is_one_graph else config.total_steps // source.total_envs)

    @property
    def policy(self) -> Policy:
        """The network being trained."""
        return self.agent.policy

    @property
    def learning(self) -> bool:
        """Whether the warm-up is over, so that the next iteration updates the network."""
        return self.steps >= self._learning_starts

    @property
    def has_refilled_replay(self) -> bool:
        """Whether the run was ever resumed without its replay."""
        return bool(self.replays) and self._learning_starts > self.warmup_steps

    def learns_by(self, total_steps: int) -> bool:
        """Whether the warm-up ends in time for an update before `total_steps`."""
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
        return self._graphed is not None and self._source.capturable

    def activate(self) -> None:
        """Take over the global generators from whichever trainer has them."""
        self._rng_scope.activate()

    def iterate(self) -> None:
        """Queue one iteration on the device, without waiting for it."""
        self.activate()
        learns = self.learning
        is_first_update = learns and not self._updating_iterations
        try:
            with self.ranks.watching(), chosen_kernels(self.config.learner, self.device):
                if is_first_update or self.ranks.size > 1:
                    run_with_optimizers(self._iterate, self.agent, checks=is_first_update)
                else:
                    self._iterate()
                self._refit(self.steps + self.steps_per_iteration)
        except BaseException:
            with suppress(RuntimeError):  # The device itself may have failed.
                self._source.abandon_iteration(steps=self.steps)
            for storage in self._storage.values():
                storage.rewind()
            raise
        self.steps += self.steps_per_iteration
        self._updating_iterations += learns
        if self.recorder:
            self.recorder.advance()
        if is_first_update:
            has_lives = self._source.has_lives or bool(self._dataset and self._dataset.has_lives)
            refuse_unused(self.config, unused_once_learning(self.config, self.agent, has_lives=has_lives))

    @torch.no_grad()
    def collect(self) -> None:
        """Take an iteration's env steps."""
        if self._overlap:
            self._overlap.iterate(None)
            return
        for _ in range(self.agent.vector_steps):
            self._source.feed(self.agent)

    def learn(self) -> None:
        """Make an iteration's updates."""
        for _ in range(self.agent.updates_per_iteration):
            self._add_metrics(self.agent.learn() or {})

    def report(self, *, curves: bool = True) -> Report:
        """Wait for the device and fetch the statistics. Raises `FloatingPointError` if training has diverged.

        curves: whether to add the agent's `compute_curves`, which takes a few passes of its networks.
        """
        with self.ranks.watching():
            played, episodes = self._source.report()
            [(learned, _)] = drain(self._metrics or Means([], self.device), ranks=self.ranks)
            self._require_finite({tag: math.isfinite(value) for tag, value in learned.items()})
            for storage in self._storage.values():
                storage.raise_if_faulted()
            if learned and self.ranks.leads:
                self._warn_once(self.agent.diagnostics())
            if curves and self._updating_iterations and self.ranks.leads:
                learned = agent_curves(self.agent, seed=self._seed(f"curves at {self.steps}")) | learned
        return Report(learned | played, episodes)

    def require_sound(self) -> None:
        """Raise if the state is not worth saving. The last update can spoil the weights before any loss shows it."""
        with self.ranks.watching():
            self._source.require_finite()
        self._require_finite({"a weight": all(each.isfinite().all() for each in self.policy.state_dict().values())})

    def count_updates(self) -> int | None:
        """Return the gradient steps so far, or None if the agent has no `Updater`. This waits for the device."""
        updaters = self.agent.context.updaters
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
        """Return all state but `replay_rows`. Its tensors are not copies, so save them before the next iteration."""
        self.activate()
        acting = self.agent.context.generator
        return self._agent_state(with_replay=with_replay) | {
            "steps": self.steps,
            "seconds": self.seconds,
            "learning_starts": self._learning_starts,
            "host_work_done": self._host_work_done,
            "measures_input": self.measures_input,
            "collector": self._source.state_dict(),
            "dataset": self._dataset and self._dataset.checksum,
            "recorder": self.recorder and self.recorder.state_dict(),
            "device_type": self.device.type,
            "random": default_generator(self.device).get_state(),
            "acting_random": acting and acting.get_state(),
            "host_random": storable_host_states(),
        }

    def load_state_dict(self, state: dict[str, Any], read_rows: Callable[[dict[str, Tensor]], None]) -> None:
        """Resume a new trainer from `state`. `read_rows` fills the tensors it is given with the `replay_rows`."""
        self.activate()
        if self._dataset:
            self._dataset.require_checksum(state["dataset"])
        if self.recorder:
            if not state["recorder"]:
                raise UserError("record cannot begin in the middle of a run. Start a new one with init_from.")
            self.recorder.load_state_dict(state["recorder"])
        self.steps, self.seconds, self._learning_starts = state["steps"], state["seconds"], state["learning_starts"]
        self.measures_input, self._host_work_done = state["measures_input"], state["host_work_done"]
        self.agent.load_state_dict(state["agent"])
        episodes_continue = self._source.load_state_dict(state["collector"])

        if self.replays and not state["replays"]:
            self._learning_starts, episodes_continue = self.steps + self.warmup_steps, False
            _log.warning("The checkpoint has no replay. Learning resumes after %d steps.", self.warmup_steps)
        elif self.replays:
            for name, replay in self.replays.items():
                replay.load_state_dict(state["replays"][name])
            read_rows(self.replay_rows())
            for replay in self.replays.values():
                replay.rebuild()
        seed_generators(seed := self._seed(f"torch at {self.steps}"), self.device)
        if state["host_random"]:
            restore_host_states(state["host_random"])
        if not episodes_continue:
            _log.warning("The episodes that were under way start again.")
            self._source.restart(seed=self._seed(f"envs at {self.steps}"))
            self._begin_episodes()
            if self.recorder:
                self.recorder.cut()

        if state["device_type"] == self.device.type:
            default_generator(self.device).set_state(state["random"])
        else:
            _log.warning("The checkpoint is from %s, so torch's random streams are seeded anew.", state["device_type"])
            default_generator(self.device).manual_seed(seed)
        if acting := self.agent.context.generator:
            acting.manual_seed(self._seed(f"acting at {self.steps}"))
            if state["acting_random"] is not None:
                acting.set_state(state["acting_random"])
        self._graphed = self._new_graph()  # An earlier graph would still use the optimizer's old tensors.

    def _agent_state(self, *, with_replay: bool) -> dict[str, Any]:
        replays = {name: replay.state_dict() for name, replay in self.replays.items()} if with_replay else {}
        state = {"agent": self.agent.state_dict(), "replays": replays}
        require_loadable(state, type(self.agent).__qualname__)
        return state

    def _make_collector(self, env: DeviceEnv) -> Collector:
        seed_generators(self._seed("first episodes"), self.device)
        agent = self.config.agent
        self.env = env
        self.collector = Collector(
            env,
            seed=self._seed("envs"),
            ranks=self.ranks,
            clip_rewards=agent.clip_rewards,
            reward_scale=agent.reward_scale or 1.0,
            terminal_on_life_loss=agent.terminal_on_life_loss,
            action_masks=bool(agent.action_masks),
            head_per_choice=has_head_per_choice(self.config),
            state_size=self.config.network.state_size,
            logged_info=self.config.log.info,
        )
        return self.collector

    def _make_recorder(self) -> Recorder:
        facts_of(self.env)  # Refuses now what would be refused at the end.
        self.collector.recorder = Recorder(self.env, self.collector.spaces, burst=self.agent.vector_steps)
        return self.collector.recorder

    def _warn_once(self, warnings: dict[str, str]) -> None:
        for topic in sorted(warnings.keys() - self._warned):
            self._warned.add(topic)
            _log.warning(warnings[topic])

    def _require_finite(self, checks: dict[str, bool]) -> None:
        for what, is_finite in checks.items():
            if not is_finite:
                self._source.require_finite(has_diverged=True)
                raise FloatingPointError(f"{what} is not finite")

    def _run_on_host(self) -> None:
        """Run the host work that is due. It precedes an iteration, so evaluations and checkpoints come before it."""
        agent, steps = self.agent, self.agent.host_steps
        for step in steps[bisect_right(steps, self._host_work_done) : bisect_right(steps, self.steps)]:
            agent.run_on_host(step)
            # Each rank has its own data and random stream, and so may have come to another result.
            modules = agent.named_parts(nn.Module).values()
            weights = [each for module in modules for each in (*module.parameters(), *module.buffers())]
            updated = [[*updater.parameters, updater.state_dict()] for updater in agent.context.updaters]
            self.ranks.broadcast_tensors([*weights, *tree_leaves(updated)])
        self._host_work_done = self.steps

    def _iterate(self) -> None:
        if self._dataset and self.measures_input and not self.steps:
            self._dataset.calibrate(self._scalers)
        self._run_on_host()
        if not self.learning:
            if self.measures_input and self.steps < self.warmup_steps:
                for scaler in self._scalers:
                    scaler.calibrate(self._source.obs, self.ranks.concatenate)
            self.collect()
        elif (graphed := self._graphed) is None:
            self._collect_and_learn(self.learn)
        else:
            was_captured = graphed.captured
            if self._source.capturable:
                graphed(lambda: self._collect_and_learn(self.learn))
            else:
                self._collect_and_learn(lambda: graphed(self.learn))
            if graphed.captured and not was_captured:
                _log.info("Captured the %s as one CUDA graph.", graphed.what)

    @torch.no_grad()
    def _refit(self, steps: int) -> None:
        """Do the checks that are due at `steps`. They are outside the graph, and do not wait for the device."""
        period = _REFIT_PERIOD * self._source.total_envs
        if not self.refits or steps < self._learning_starts or steps // period == self.steps // period:
            return
        if self.config.network.normalize_input is True:
            stored = (storage.recent_obs(_REFIT_ROWS) for storage in self._storage.values())
            obs = next((each for each in stored if each is not None), self._source.obs)
            for scaler in self._scalers:
                scaler.refit(obs, self.ranks.concatenate)
        self.agent.refit()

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
        tags = tuple(map(tag_of, logs))
        self._metrics = self._metrics or Means(tags, self.device)
        if tags != self._metrics.names:
            raise UserError(f"{title} returned {list(logs)}, and other names before. Return the same on every call.")
        means = {name: value.detach().float().mean() if value.ndim else value for name, value in logs.items()}
        for name in means.keys() & _VALUE_TAGS:
            means[name] = self._reward_scale.to_env_units(means[name])
        if means:
            self._metrics.add(list(means.values()))

    @torch.no_grad()
    def _begin_episodes(self) -> None:
        """Tell the storage and the agent that every env has started a new episode."""
        for storage in self._storage.values():
            storage.begin(self._source.obs)
        self.agent.begin(self._source.obs)

    def _warmup_steps(self) -> int:
        if self.config.dataset:
            return 0
        needs = [storage.warmup_vector_steps * self._source.total_envs for storage in self._storage.values()]
        if self.replays and self.config.replay:
            needs.append(self.config.replay.min_size - (self._dataset.steps if self._dataset else 0))
        if self._overlap:  # The first update has only what was collected before its iteration.
            needs.append(self.steps_per_iteration)
        return max([self.agent.warmup_steps, *needs])

    def _find_scalers(self) -> list[Scaler]:
        modules = [inner for module in self.agent.named_parts(nn.Module).values() for inner in module.modules()]
        scalers = list(dict.fromkeys(module for module in modules if isinstance(module, Scaler)))
        if not scalers:
            raise UserError("network.normalize_input=true needs one of our networks. Use one, or set it to false.")
        if not self.warmup_steps and not self._dataset:
            raise UserError(
                "network.normalize_input=true needs warm-up steps to measure. Give some, or set it to false."
            )
        return scalers

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.config.seed, purpose if self.ranks.leads else f"{purpose} of rank {self.ranks.rank}")

    def _new_graph(self) -> Graphed | None:
        if self.device.type != "cuda" or not self.config.learner.cuda_graph:
            return None
        return Graphed(self.device, "iteration" if self._source.capturable else "learner")
