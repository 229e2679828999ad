"""Learning from a dataset: in place of an env, or to fill the replay before an online run."""

import dataclasses
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from envs.bridge._carrying import read_wrappers
from envs.observations import map_obs
from envs.protocol import DeviceEnv
from rl.agents.base import Agent
from rl.agents.built_in import BuiltInAgent
from rl.config.dataset_names import dataset_folder
from rl.config.sections import Config
from rl.datasets.episodes import Episode, EpisodeReader
from rl.datasets.facts import env_facts, require_same_env
from rl.datasets.filling import capacity_needed, fill_replay
from rl.datasets.folders import open_dataset, read_metadata
from rl.device.memory import require_memory
from rl.errors import UserError
from rl.maths.digits import format_score
from rl.networks.scaling import Scaler
from rl.storage.protocol import Storage
from rl.storage.replay import Replay, bytes_per_transition
from rl.storage.spaces import Spaces
from rl.training.collector import Collector
from rl.training.env_record import EnvRecord
from rl.training.source import Source

# A fitted reward scale is measured on runs of so many steps, side by side.
_REWARD_RUN = 4096
_CALIBRATION_ROWS, _CALIBRATION_BATCH = 4096, 128

_log = logging.getLogger(__name__)


def facts_of(env: DeviceEnv) -> dict[str, Any]:
    """Return what a dataset must share with `env`. Refuse an env that no dataset can match."""
    record = EnvRecord.of(env, Spaces.of(env), read_wrappers(env))
    if record.learners:
        raise UserError(
            f"The wrapper {min(record.learners)} changes with what it has seen, so a dataset's frames would not match "
            "evaluation's. Remove it: network.normalize_input=true scales the input."
        )
    return env_facts(env, transforms=record.transforms, wrappers=record.needed)


class Dataset:
    """This rank's share of the dataset that `dataset` or `prefill` names, checked against the collector's env."""

    replay: Replay  # Which `fill` has loaded it into.

    def __init__(self, config: Config, collector: Collector) -> None:
        self._config, self._ranks, self._spaces = config, collector.ranks, collector.spaces
        name = config.dataset or str(config.prefill)
        self.argument = f"{'dataset' if config.dataset else 'prefill'}={name}"
        self.has_lives = False
        with self._explained():
            if config.replay is None:
                raise UserError(f"agent={config.agent.name} has no replay. Use agent=bc, agent=cql or a Q-agent.")
            if config.network.recurrent:
                raise UserError("It holds no recurrent states. Set network.recurrent=null.")
            dataset = open_dataset(folder := dataset_folder(name, config.search_path))
            require_same_env(read_metadata(folder), facts_of(collector.env))
            self._reader = EpisodeReader(dataset, self._spaces)
            lengths = self._reader.lengths
            shares = _shares(lengths, self._ranks.size)
            if not all(shares):
                raise UserError(f"It has {np.count_nonzero(lengths)} episodes, and each rank needs one or more.")
        self.steps, self._numbers = sum(lengths), shares[self._ranks.rank]
        self._frames = max(sum(lengths[each] + 1 + self._reader.history for each in share) for share in shares)

    @property
    def checksum(self) -> int:
        return self._reader.checksum

    def require_checksum(self, stored: int | None) -> None:
        if self.checksum != stored:
            raise UserError(
                f"{self.argument} is not the data that this run began with. Give the place of that, "
                "or start a new run with init_from."
            )

    def sized(self, config: Config) -> Config:
        """Return the settings of an offline run's agent, whose replay is as large as the dataset."""
        assert config.replay is not None
        # Even the smallest dataset must leave room for an n-step return.
        rows = self._capacity(num_envs=1) + config.agent.arguments.get("n_step", 64)
        remedy = "Use a smaller dataset, or several GPUs, which share it."
        require_memory(
            rows * bytes_per_transition(self._spaces), self._spaces.device, what=self.argument, remedy=remedy
        )
        replay = dataclasses.replace(config.replay, capacity=rows * self._ranks.size, min_size=0)
        return dataclasses.replace(config, replay=replay, learner=dataclasses.replace(config.learner, overlap=False))

    def fill(self, agent: Agent) -> None:
        """Load it into the agent's replay, with rewards and endings as the agent asks."""
        context, scores, outcomes = agent.context, [], []

        def episodes() -> Iterator[Episode]:
            for episode in self._reader.read(self._numbers):
                scores.append(float(episode.reward.double().sum()))
                episode = self._as_learned(episode)
                outcomes.append(torch.stack([episode.reward, episode.terminal]))
                yield episode

        with self._explained():
            replay, *others = agent.named_parts(Storage).values() or [None]
            if others or not isinstance(replay, Replay):
                raise UserError(f"{type(agent).__qualname__} must have one storage, from context.make_replay.")
            assert context.replay is not None
            if context.replay.capacity < (needed := self._capacity(context.num_envs) * self._ranks.size):
                raise UserError(f"It does not fit in the replay. Raise replay.capacity to {needed} or more.")
            fill_replay(replay, episodes(), frames=self._frames, stack=self._spaces.frame_stack or 1)
        if isinstance(agent, BuiltInAgent) and agent.policy.reward_scale.fixed is None:
            _measure_rewards(agent, torch.cat(outcomes, dim=1))
        counts = torch.tensor([len(scores), sum(scores)], dtype=torch.float64)
        count, total = self._ranks.sum(counts).tolist()
        mean = format_score(total / count)
        _log.info("Loaded %s: %s steps in %d episodes, of mean score %s", self.argument, f"{self.steps:,}", count, mean)
        self.replay = replay

    def calibrate(self, scalers: list[Scaler]) -> None:
        """Measure the input's scale on observations from all over the data."""
        for scaler in scalers:
            obs = self.replay.recent_obs(_CALIBRATION_ROWS)
            for start in range(0, _CALIBRATION_ROWS, _CALIBRATION_BATCH):
                batch = map_obs(itemgetter(slice(start, start + _CALIBRATION_BATCH)), obs)
                scaler.calibrate(batch, self._ranks.concatenate)

    def _capacity(self, num_envs: int) -> int:
        return capacity_needed(self._frames, num_envs=num_envs, stack=self._spaces.frame_stack or 1)

    def _as_learned(self, episode: Episode) -> Episode:
        """Do to an episode what the collector does to each step."""
        settings, terminal = self._config.agent, episode.terminal
        self.has_lives |= episode.life_lost is not None
        if settings.terminal_on_life_loss and episode.life_lost is not None:
            terminal = terminal | episode.life_lost
        reward = episode.reward.clamp(-1, 1) if settings.clip_rewards else episode.reward
        return episode._replace(reward=(settings.reward_scale or 1.0) * reward, terminal=terminal)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Name the dataset in a refusal, and in what Minari raises for a damaged or unknown one."""
        try:
            yield
        except UserError as error:
            raise type(error)(f"{self.argument}: {error}") from error
        except (OSError, ValueError, LookupError, AssertionError, ImportError, NotImplementedError) as error:
            raise UserError(
                f"{self.argument}: Minari cannot read it. If it is damaged, restore it. The cause: {error!r}"
            ) from error


class OfflineSource(Source):
    """Stands in for the collector once a dataset is in the replay. Its steps count the updates of all ranks together.

    A checkpoint holds the replay's priorities and no frames, since a resume reads the dataset again.
    """

    capturable = True

    def __init__(self, collector: Collector, dataset: Dataset) -> None:
        super().__init__(collector.spaces, num_envs=1, ranks=collector.ranks)
        self.total_envs, self.obs, self._dataset = 1, collector.obs, dataset

    def feed(self, agent: Agent) -> None:
        self.steps += 1

    def state_dict(self) -> dict[str, Any]:
        replay = self._dataset.replay
        return {"steps": self.steps, "replay": replay.state_dict(), "mass": replay.filled_rows()["mass"]}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        replay = self._dataset.replay
        self.steps.copy_(state["steps"])
        replay.load_state_dict(state["replay"])
        replay.filled_rows()["mass"].copy_(state["mass"])
        replay.rebuild()
        return True

    def restart(self, *, seed: int) -> None:
        """No episode is under way."""


def _shares(lengths: list[int], ranks: int) -> list[list[int]]:
    """Return the numbers of each rank's episodes. Each goes to the rank that has the fewest steps so far."""
    shares: list[list[int]] = [[] for _ in range(ranks)]
    totals = [0] * ranks
    for number in np.flatnonzero(lengths).tolist():
        rank = totals.index(min(totals))
        shares[rank].append(number)
        totals[rank] += lengths[number]
    return shares


def _measure_rewards(agent: BuiltInAgent, outcomes: torch.Tensor) -> None:
    """Fit the reward scale to a dataset's rewards and terminals, [2, steps]."""
    scale, length = agent.policy.reward_scale, min(_REWARD_RUN, outcomes.shape[1])
    runs = torch.nn.functional.pad(outcomes, (0, -outcomes.shape[1] % length)).view(2, -1, length)
    rewards, terminals = runs.to(scale.peak.device).transpose(1, 2)
    sums = torch.zeros_like(rewards[0])
    for reward, terminal in zip(rewards, terminals.bool(), strict=True):
        scale.measure(sums, reward, terminal, discount=agent.settings.discount, gather=lambda x: x)
    scale.peak.copy_(agent.context.ranks.concatenate(scale.peak.view(1)).max())
