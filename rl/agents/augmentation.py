"""DrQ's augmentation of images, and its settings."""

from dataclasses import dataclass
from typing import Annotated

from gymnasium.spaces import Space
from torch import Tensor

from envs.observations import Obs, image_axes, leaves, map_obs
from rl.agents.built_in import Settings
from rl.config.types import Count, Probability, at_most
from rl.maths.augmentation import augment_images
from rl.networks.encoders import BOARD_SIDE
from rl.storage.spaces import Spaces

_USUAL_SHIFT = 4


@dataclass(frozen=True, kw_only=True)
class AugmentationSettings(Settings):
    augment: bool
    augment_shift: Annotated[Count, at_most(2**8)] | None
    augment_intensity: Probability

    def unused(self) -> dict[str, str]:
        if self.augment:
            return {}
        return dict.fromkeys(["agent.augment_shift", "agent.augment_intensity"], "agent.augment is false")


def augment(obs: Obs, settings: AugmentationSettings, spaces: Spaces) -> Obs:
    """Shift and brighten each image in raw observations, which may have several batch axes. Images become float32."""

    def change(leaf: Tensor, space: Space[Tensor]) -> Tensor:
        shape = space.shape or ()
        if (axes := image_axes(shape, stacked=spaces.frame_stack is not None)) is None:
            return leaf
        places = tuple(axis + 1 for axis in axes)
        images = leaf.reshape(-1, *shape).movedim(places, (-2, -1))
        if (shift := settings.augment_shift) is None:
            shift = 0 if max(images.shape[-2:]) <= BOARD_SIDE else _USUAL_SHIFT
        changed = augment_images(images, shift=shift, intensity=settings.augment_intensity)
        return changed.movedim((-2, -1), places).view(leaf.shape)

    leaf_spaces = iter(leaves(spaces.obs).values())
    return map_obs(lambda leaf: change(leaf, next(leaf_spaces)), obs) if settings.augment else obs
