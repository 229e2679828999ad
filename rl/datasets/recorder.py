"""Records the episodes that envs play, in a journal from which a dataset is later written.

A step is one record of bytes, in a buffer on the device. When that is full, the host compresses each env's steps and
appends the episodes that have ended to the journal. A checkpoint holds the journal's length and the episodes under way,
so a resume cuts off whatever was played after it. A dataset's own HDF5 file would not survive a kill.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zstandard
from torch import Tensor

from envs.bridge._carrying import bridge_of
from envs.observations import Obs, array_dtype, leaves, map_obs
from envs.protocol import DeviceEnv, Step
from rl.datasets.episodes import frame_space
from rl.errors import UserError
from rl.files import writing
from rl.storage.spaces import Spaces
from rl.storage.transition import Transition

_BUFFER_BYTES, _MOST_ROWS = 2**26, 1024
_LENGTH_BYTES = 8  # Before each episode in the journal.


class Recorder:
    """Records each step as the env gave it, with the newest frame of a stack. `add` can be captured in a CUDA graph.

    spaces: the agent's, in whose form the actions and masks come.
    burst: how many steps are added between calls of `advance`.
    """

    def __init__(self, env: DeviceEnv, spaces: Spaces, *, burst: int) -> None:
        assert spaces.actions is not None
        self.spaces, self._actions, self._stacked = spaces, spaces.actions, spaces.frame_stack is not None
        self.frame_space = frame_space(spaces)
        self._has_lives = False
        if bridge := bridge_of(env):
            bridge.gives_terminal_obs = True
        # Each record has what is before and after its action, so an episode can end anywhere. The copy compresses away.
        seen = [(name, array_dtype(leaf), leaf.shape) for name, leaf in leaves(self.frame_space).items()]
        if spaces.masked:
            seen.append(("mask", np.dtype(bool), (spaces.num_actions,)))
        flags = [(name, bool) for name in ("terminated", "truncated", "life_lost", "valid")]
        action = ("action", np.int64, (len(spaces.choices) or 1,))
        self._dtype = np.dtype([("before", seen), ("after", seen), action, ("reward", np.float32), *flags])
        rows = min(_BUFFER_BYTES // (env.num_envs * self._dtype.itemsize), _MOST_ROWS)
        shape = max(rows, burst), env.num_envs, self._dtype.itemsize
        self._buffer = torch.zeros(shape, dtype=torch.uint8, device=spaces.device)
        self._row = torch.zeros(1, dtype=torch.int64, device=spaces.device)
        self._burst, self._filled = burst, 0  # The host's count leaves out a burst that an error cut short.
        self._under_way: list[list[bytes]] = [[] for _ in range(env.num_envs)]  # Compressed runs of records.
        self._ended: list[bytes] = []  # Episodes that are not yet in the journal.
        self._journal: Path | None = None
        self._journal_bytes = 0

    def open(self, journal: Path) -> None:
        """Name the journal's file, after any `load_state_dict` and before the first step."""
        if (journal.stat().st_size if journal.exists() else 0) < self._journal_bytes:
            raise UserError(f"{journal} is missing or cut short. Restore it, or stop recording with record=null.")
        self._journal = journal

    def add(self, obs: Obs, step: Transition, result: Step) -> None:
        """Record a step from `obs`. `result` is the env's own, before an agent clips rewards or ends on a lost life."""

        def following(final: Tensor, next_frame: Tensor) -> Tensor:
            return final.where(step.reset.view(-1, *[1] * (final.ndim - 1)), next_frame)

        before, after = self._frames(obs), [*map(following, self._frames(step.final_obs), self._frames(step.next_obs))]
        if step.mask is not None and step.next_mask is not None:
            before, after = [*before, step.mask], [*after, step.next_mask]
        self._has_lives |= "life_lost" in result.info
        never = torch.zeros_like(step.reset)
        flags = step.terminal, result.truncated, result.info.get("life_lost", never)
        fields = [*before, *after, step.action.long(), result.reward.float()]
        fields += [flag.bool() for flag in (*flags, ~never if step.valid is None else step.valid)]
        record = torch.cat([each.reshape(len(never), -1).contiguous().view(torch.uint8) for each in fields], dim=1)
        self._buffer.index_copy_(0, self._row, record.unsqueeze(0))
        self._row += 1

    def advance(self) -> None:
        """Count a burst of steps, outside any graph. If the next would not fit, wait for the device and flush."""
        self._filled += self._burst
        if self._filled + self._burst > len(self._buffer):
            self.flush()

    def cut(self) -> None:
        """End the episodes under way as truncated, because the envs are reset."""
        self._compress()
        ended = self._ended + [b"".join(runs) for runs in self._under_way if runs]
        self._ended, self._under_way = ended, [[] for _ in self._under_way]

    def flush(self) -> None:
        self._compress()
        self._journal_bytes, self._ended = self._append(self._ended), []

    def finish(self) -> None:
        """Complete the journal with the episodes under way. They stay under way for a run that is made longer."""
        self.flush()
        self._append([b"".join(runs) for runs in self._under_way if runs])

    def state_dict(self) -> dict[str, Any]:
        """Flush, and return what a checkpoint must hold."""
        self.flush()
        under_way = [torch.tensor(np.frombuffer(b"".join(runs), np.uint8)) for runs in self._under_way]
        return {"journal_bytes": self._journal_bytes, "under_way": under_way, "has_lives": self._has_lives}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._journal_bytes, self._has_lives = state["journal_bytes"], state["has_lives"]
        self._under_way = [[runs.numpy().tobytes()] if len(runs) else [] for runs in state["under_way"]]

    def episodes(self, journal: Path) -> Iterator[dict[str, Any]]:
        """Yield the episodes of a finished journal, one at a time, as the fields of Minari's `EpisodeBuffer`."""
        with journal.open("rb") as file:
            while size := int.from_bytes(file.read(_LENGTH_BYTES), "little"):
                try:
                    data = zstandard.ZstdDecompressor().stream_reader(file.read(size), read_across_frames=True).read()
                except zstandard.ZstdError as error:
                    raise UserError(f"{journal} is damaged. Restore it, or finish with record=null.") from error
                yield self._episode(np.frombuffer(data, self._dtype))

    def _episode(self, steps: np.ndarray) -> dict[str, Any]:
        def seen(name: str) -> np.ndarray:
            return np.concatenate([steps["before"][name], steps["after"][name][-1:]])

        names, spaces = iter(leaves(self.frame_space)), self.spaces
        action = torch.tensor(steps["action"].copy())
        truncations = steps["truncated"].copy()
        truncations[-1] |= not steps["terminated"][-1]
        # As in Minari's own datasets, infos have a first row for the reset.
        infos = {"life_lost": np.concatenate([[False], steps["life_lost"]])} if self._has_lives else {}
        if spaces.masked:
            mask = torch.from_numpy(seen("mask"))
            as_env = spaces.with_heads(spaces.env_takes_choices)
            infos["action_mask"] = as_env.mask_for_agent(mask, is_separate=bool(spaces.choices)).numpy()
        return {
            "observations": map_obs(lambda leaf: seen(next(names)).astype(leaf.dtype, copy=False), self.frame_space),
            "actions": map_obs(Tensor.numpy, self._actions.values_of(action if spaces.choices else action[:, 0])),
            "rewards": steps["reward"].copy(),
            "terminations": steps["terminated"].copy(),
            "truncations": truncations,
            "infos": infos or None,
        }

    def _frames(self, obs: Obs) -> list[Tensor]:
        return [leaf[:, -1] if self._stacked else leaf for leaf in leaves(obs).values()]

    def _compress(self) -> None:
        """Move the buffer's steps to their episodes. An interrupt leaves all as it was."""
        raw = self._buffer[: self._filled].cpu().numpy()
        records = raw.view(self._dtype)[..., 0]
        valid, ends = records["valid"], records["terminated"] | records["truncated"] | ~records["valid"]
        compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        ended, under_way = list(self._ended), [list(runs) for runs in self._under_way]
        for env, runs in enumerate(under_way):
            stops = (np.flatnonzero(ends[:, env]) + 1).tolist()
            for start, stop in zip([0, *stops], [*stops, None], strict=True):
                if len(steps := raw[start:stop, env][valid[start:stop, env]]):
                    runs.append(compress(steps.data))
                if stop and runs:
                    ended.append(b"".join(runs))
                    runs.clear()
        self._row.zero_()
        self._ended, self._under_way, self._filled = ended, under_way, 0

    def _append(self, episodes: list[bytes]) -> int:
        """Write episodes in place of all that follows the journal's known length, and return where they end."""
        assert self._journal is not None
        with writing():
            self._journal.parent.mkdir(parents=True, exist_ok=True)
            with self._journal.open("ab") as file:
                file.truncate(self._journal_bytes)
                file.writelines(len(each).to_bytes(_LENGTH_BYTES, "little") + each for each in episodes)
                file.flush()
                os.fsync(file.fileno())
            return self._journal.stat().st_size
