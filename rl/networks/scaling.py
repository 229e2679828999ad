"""Scale raw observations for an encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from torch import Tensor, nn

from envs.observations import Obs, image_axes, leaves, tensor_dtype
from rl.device import native
from rl.errors import UserError
from rl.networks.sparse.frames import ScaledFrames
from rl.storage.spaces import Spaces

_MOST_CATEGORIES = 2**20
# A smaller image has too little work to skip.
_LEAST_SPARSE_PIXELS = 32 * 32
# The warm-up scales input to a deviation of 0.25. `refit` keeps a vector's elements within the first, and the root mean
# square of pixels or bytes within the second. Until it has, an element is clipped to the third.
_LARGEST_ELEMENT, _LARGEST_RMS, _CLIP = 2.0, 1.0, 10.0
# Joins the batches of all ranks.
Gather = Callable[[Tensor], Tensor]


class BoxScaler(nn.Module):
    """(x - mean) / scale, as an image [B, C, H, W] or a vector [B, D].

    Until `calibrate` is called, bytes are divided by their upper bound and all else passes as it is.
    """

    mean: Tensor
    gain: Tensor
    variance: Tensor
    count: Tensor
    offset: Tensor

    def __init__(self, space: Space[Any], *, stacked: bool, clips: bool = False) -> None:
        super().__init__()
        assert space.shape is not None
        dtype, self._axes = tensor_dtype(space), image_axes(space.shape, stacked=stacked)
        self._sides = [space.shape[axis] for axis in self._axes or ()]
        self._stores_bytes = dtype == torch.uint8
        self._range = max(float(space.high.max()), 1.0) if isinstance(space, Box) and dtype == torch.uint8 else 1.0
        self.register_buffer("mean", self._arrange(torch.zeros(1, *space.shape, dtype=dtype)))
        self.shape = self.mean.shape[1:]
        # Pixels, bytes and bits share one unit, and so one scale. Each element of another vector has its own.
        has_units = self.mean.ndim == 2 and isinstance(space, Box) and dtype not in (torch.uint8, torch.bool)
        self._clips = clips and has_units
        self.register_buffer("gain", torch.full(self.mean.shape if has_units else (), 1 / self._range))
        self.register_buffer("variance", torch.zeros_like(self.gain))
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("offset", torch.zeros_like(self.mean), persistent=False)  # What an input of 0 becomes.
        self.register_load_state_dict_post_hook(BoxScaler._update_offset)

    def forward(self, obs: Tensor) -> Tensor:
        if obs.is_cuda and obs.dtype == torch.uint8 and self._axes and not torch.compiler.is_compiling():
            # One kernel converts the frames, scales them and puts their channels last.
            image = self.as_image(obs)
            scaled = torch.empty_like(image, dtype=torch.float32, memory_format=torch.channels_last)
            return torch.addcmul(self.offset, image, self.gain, out=scaled)
        if obs.is_cpu and self._stores_bytes and obs.is_floating_point() and self._axes and self._axes[0]:
            # Augmented frames, in one pass.
            dtype = torch.bfloat16 if obs.dtype == torch.bfloat16 and native.is_bfloat16() else torch.float32
            return torch.addcmul(self.offset.to(dtype), self.as_image(obs).to(dtype), self.gain)
        scaled = self._arrange(obs).sub_(self.mean).mul_(self.gain)
        return scaled.clamp_(-_CLIP, _CLIP) if self._clips else scaled

    def calibrate(self, obs: Tensor, gather: Gather = lambda x: x) -> None:
        """Update the per-element mean with a batch, and the scale, which is 4 standard deviations about that mean."""
        x = gather(self._arrange(obs))
        self.count += len(x)
        before = x - self.mean
        self.mean += before.sum(dim=0) / self.count
        spread = (before * (x - self.mean)).mean(dim=0 if self.variance.ndim else None)  # Welford's update.
        self.variance += (spread - self.variance) * len(x) / self.count
        # The floor keeps a screen that stood still during warm-up from blowing up when it moves.
        self.gain.copy_(1 / (4 * self.variance.clamp(min=0).sqrt()).clamp(min=self._range / 100))
        self._update_offset()

    def refit(self, obs: Tensor, gather: Gather = lambda x: x) -> None:
        """Lower the gain if a batch has outgrown it, as one that was constant in the warm-up does when it moves."""
        x = self(obs)
        if self.gain.ndim:  # The clip limits what one outlier can take away.
            excess = gather(x).abs().amax(dim=0) / _LARGEST_ELEMENT
        else:
            excess = gather(x.square_().mean().view(1)).mean().sqrt() / _LARGEST_RMS
        self.gain /= excess.nan_to_num(nan=1.0).clamp(min=1)
        self._update_offset()

    def _update_offset(self, *_: object) -> None:
        self.offset.copy_(-self.mean * self.gain)

    def _arrange(self, obs: Tensor) -> Tensor:
        """Return a float32 copy."""
        if self._axes is None:
            return obs.reshape(obs.shape[0], -1).to(torch.float32, copy=True)
        # Convolutions want channels last. On a CPU `InputConv2d` is faster without the move.
        layout = torch.contiguous_format if obs.is_cpu and self._axes[0] else torch.channels_last
        return self.as_image(obs).to(torch.float32, copy=True, memory_format=layout)

    def as_image(self, obs: Tensor) -> Tensor:
        """Return it as [B, C, H, W], without a copy where that can be done."""
        assert self._axes is not None
        return obs.movedim(tuple(axis + 1 for axis in self._axes), (-2, -1)).reshape(obs.shape[0], -1, *self._sides)


class OneHot(nn.Module):
    """[B, ...] categories -> [B, D], with one place for each value of each element."""

    element: Tensor
    value: Tensor

    def __init__(self, space: Discrete[Any] | MultiDiscrete[Any]) -> None:
        super().__init__()
        sizes, starts = np.ravel(space.n if isinstance(space, Discrete) else space.nvec), np.ravel(space.start)
        if (total := sum(sizes.tolist())) > _MOST_CATEGORIES:
            raise UserError(
                f"An observation has {total:,} categories, and one-hot input takes {_MOST_CATEGORIES:,}. "
                "Give it as a Box, or bring a network.encoder with an embedding."
            )
        places = [(i, int(starts[i]) + offset) for i, size in enumerate(sizes) for offset in range(size)]
        for name, column in zip(("element", "value"), torch.tensor(places).T, strict=True):
            self.register_buffer(name, column.contiguous(), persistent=False)
        self.shape = torch.Size([len(places)])

    def forward(self, obs: Tensor) -> Tensor:
        return (obs.reshape(obs.shape[0], -1).index_select(1, self.element) == self.value).float()


class Scaler(nn.Module):
    """An observation -> a list with one image or vector for each leaf. If `raw`, it passes as it is.

    sparse: on a CPU, give an observation that is one large image of bytes as `ScaledFrames`.
    """

    def __init__(self, spaces: Spaces, *, raw: bool, clips: bool = False, sparse: bool = False) -> None:
        super().__init__()
        stacked, self._raw = spaces.frame_stack is not None, raw
        parts = [
            OneHot(leaf)
            if isinstance(leaf, Discrete | MultiDiscrete)
            else BoxScaler(leaf, stacked=stacked, clips=clips)
            for leaf in ([] if raw else leaves(spaces.obs).values())
        ]
        self.leaves, self.shapes = nn.ModuleList(parts), [part.shape for part in parts]
        self._frames = spaces.frame_stack or 1
        is_one_image = len(parts) == 1 and len(self.shapes[0]) == 3
        self.is_sparse = sparse and is_one_image and self.shapes[0][1:].numel() >= _LEAST_SPARSE_PIXELS

    def forward(self, obs: Obs) -> Any:
        if self._raw:
            return obs
        pairs: list[tuple[Any, Tensor]] = list(zip(self.leaves, leaves(obs).values(), strict=True))
        part, x = pairs[0]
        if self.is_sparse and x.is_cpu and x.dtype == torch.uint8 and native.is_usable() and len(x):
            return ScaledFrames(part.as_image(x), part.mean, part.gain, frames=self._frames)
        return [part(x) for part, x in pairs]

    def calibrate(self, obs: Obs, gather: Gather) -> None:
        for part, x in self._boxes(obs):
            part.calibrate(x, gather)

    def refit(self, obs: Obs, gather: Gather) -> None:
        for part, x in self._boxes(obs):
            part.refit(x, gather)

    def _boxes(self, obs: Obs) -> list[tuple[BoxScaler, Tensor]]:
        pairs = zip(self.leaves, leaves(obs).values(), strict=not self._raw)
        return [(part, x) for part, x in pairs if isinstance(part, BoxScaler)]
