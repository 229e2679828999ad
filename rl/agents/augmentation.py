"""The image augmentation of DrQ (Kostrikov et al., 2021), in the form that Agarwal et al. (2021) used."""

from dataclasses import dataclass
from typing import Annotated

import torch
from gymnasium.spaces import Space
from torch import Tensor

from envs.observations import Obs, image_axes, leaves, map_obs
from rl.agents.built_in import Settings
from rl.config.types import Count, Probability, at_most
from rl.device import native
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


def augment_images(images: Tensor, *, shift: int, intensity: float) -> Tensor:
    """Return [B, ..., H, W] images as float32, each with its own shift and brightness. A stack's frames share them.

    Under bfloat16 autocast on a CPU, they may be bfloat16.

    shift: each is padded by so many pixels of its edge, and cropped at an offset from 0 to 2 * shift - 1.
    intensity: each is multiplied by 1 + intensity * z, where z is standard normal, and clipped at 2.
    """
    batch, (height, width), device = len(images), images.shape[-2:], images.device
    offsets = torch.randint(-shift, shift, (2, batch, 1), device=device) if shift else None
    draws = torch.randn(batch, *[1] * (images.ndim - 1), dtype=torch.float32, device=device)
    gain = 1 + intensity * draws.clamp_(-2, 2)
    if offsets is None:
        return images.to(torch.float32, copy=True).mul_(gain)
    if images.is_cpu and images.dtype == torch.uint8 and images.is_contiguous() and native.is_usable():
        result = torch.empty_like(images, dtype=torch.bfloat16 if (is_short := native.is_bfloat16()) else torch.float32)
        sizes, threads = (batch, images.shape[1:-2].numel(), height, width), native.threads_for(4 * images.numel())
        native.call("augment", images, offsets, gain, result, is_short, *sizes, threads)
        return result
    down, across = offsets
    rows = (torch.arange(height, device=device) + down).clamp_(0, height - 1)
    columns = (torch.arange(width, device=device) + across).clamp_(0, width - 1)
    sources = columns.unsqueeze(1).add(rows.unsqueeze(2), alpha=width).view(batch, 1, -1)
    planes = images.reshape(batch, -1, height * width)
    return planes.gather(2, sources.expand_as(planes)).view(images.shape).float().mul_(gain)
