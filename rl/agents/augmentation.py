"""DrQ's augmentation, as settings of an agent."""

import logging
from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from envs.observations import Obs, image_axes, leaves, map_obs
from rl.config.types import Count, Probability, at_most
from rl.maths.augmentation import augment_pictures
from rl.storage.spaces import Spaces

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings:
    augment: bool
    augment_shift: Annotated[Count, at_most(2**8)]
    augment_intensity: Probability

    def unused(self) -> dict[str, str]:
        """Return the keys and sections that these values leave without effect, each with the reason."""
        if self.augment:
            return {}
        return dict.fromkeys(["agent.augment_shift", "agent.augment_intensity"], "agent.augment is false")


class Augmentation:
    """Changes each picture of a batch of raw observations, if the settings ask. A picture then is float32."""

    def __init__(self, settings: AugmentationSettings, spaces: Spaces) -> None:
        self._settings, stacked = settings, spaces.frame_stack is not None
        self._axes = [image_axes(leaf.shape, stacked=stacked) for leaf in leaves(spaces.obs).values()]
        if settings.augment and not any(self._axes):
            _log.warning("agent.augment=true has no effect: the observation has no picture.")

    def __call__(self, obs: Obs) -> Obs:
        axes = iter(self._axes)
        return map_obs(lambda leaf: self._change(leaf, next(axes)), obs) if self._settings.augment else obs

    def _change(self, leaf: Tensor, axes: tuple[int, int] | None) -> Tensor:
        if axes is None:
            return leaf
        places, own = tuple(axis + 1 for axis in axes), self._settings
        pictures = leaf.movedim(places, (-2, -1))
        changed = augment_pictures(pictures, shift=own.augment_shift, intensity=own.augment_intensity)
        return changed.movedim((-2, -1), places)
