"""The means of numbers in an env's `info`, kept on the device."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from envs.protocol import DeviceEnv
from rl.device.distributed import Ranks
from rl.device.metrics import Means, drain
from rl.errors import UserError

_log = logging.getLogger(__name__)


class InfoCurves:
    """Averages each of `keys` over the steps that gave it. A nested key is dotted."""

    def __init__(self, keys: Sequence[str], env: DeviceEnv) -> None:
        self._means = {key: Means([f"info/{key}"], env.device) for key in keys}
        self._every = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
        self._unseen, self._offered = set(keys), set[str]()

    def add(self, info: Mapping[str, Any]) -> None:
        for key in self._means:
            counted = info.get("valid", self._every)
            # Where an episode has just ended, the top level is of the next, and the step's own is the final one.
            if "_final_info" in info:
                self._add(key, info["final_info"], info["_final_info"])
                counted = counted & ~info["_final_info"]
            self._add(key, info, counted)

    def report(self, ranks: Ranks, *, episodes: int) -> dict[str, float]:
        """Return the means since the last call, over all ranks. episodes: how many ended in that time."""
        if episodes and self._unseen:
            offered = sorted(key for key in self._offered if not key.startswith(("_", "final_")))
            _log.warning("log.info: the env has not yet given %s. It has given %s.", sorted(self._unseen), offered)
            self._unseen.clear()
        groups = drain(*self._means.values(), ranks=ranks) if self._means else []
        return {tag: mean for means, _ in groups for tag, mean in means.items()}

    def _add(self, key: str, info: Mapping[str, Any], counted: Tensor) -> None:
        value: Any = info
        if self._unseen:
            self._offered.update(map(str, info))
        for name in [key] if key in info else key.split("."):
            if not isinstance(value, Mapping) or name not in value:
                return
            value, counted = value[name], counted & value.get(f"_{name}", True)
        if not isinstance(value, Tensor) or value.numel() != len(counted):
            raise UserError(f"log.info names {key}, which is not one number for each env. Remove it.")
        self._unseen.discard(key)
        self._means[key].totals += torch.stack([value.flatten().double().where(counted, 0).sum(), counted.sum()])
