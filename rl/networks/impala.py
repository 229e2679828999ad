"""The residual encoder of Espeholt et al. (2018), as Clark et al. (2024) use it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rl.networks.layers import ChannelNorm, make_activation, require_room_for
from rl.networks.spectral import add_spectral_norm

# Pooling to this many cells a side makes the number of features independent of the picture's size.
_POOLED_SIDE = 6


class _Residual(nn.Module):
    def __init__(self, channels: int, *, spectral: bool, layer_norm: bool, activation: str) -> None:
        super().__init__()
        self.activation = make_activation(activation)
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.first_norm, self.second_norm = (ChannelNorm(channels) if layer_norm else nn.Identity() for _ in range(2))
        if spectral:
            add_spectral_norm(self.first)
            add_spectral_norm(self.second)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.first_norm(self.first(self.activation(x)))
        return x + self.second_norm(self.second(self.activation(inner)))


class _FinalPool(nn.AdaptiveMaxPool2d):
    """Torch has no kernel for its gradient that repeats on a GPU. Where one is asked for, this takes plain maxima."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.are_deterministic_algorithms_enabled():
            return super().forward(x)
        for axis in (2, 3):
            side = x.shape[axis]
            spans = [(i * side // _POOLED_SIDE, -(-(i + 1) * side // _POOLED_SIDE)) for i in range(_POOLED_SIDE)]
            x = torch.stack([x.narrow(axis, start, end - start).amax(dim=axis) for start, end in spans], dim=axis)
        return x


def build_impala(
    channels: int,
    stages: list[int],
    *,
    spectral: bool,
    layer_norm: bool,
    activation: str,
    first: Callable[..., nn.Conv2d],
) -> tuple[nn.Sequential, int]:
    """Return the layers for a picture of `channels`, and how many features they give. `first` makes the first layer."""
    layers = nn.Sequential()
    for width in stages:
        require_room_for(5 * 9 * width * max(width, channels))
        conv = (nn.Conv2d if layers else first)(channels, width, 3, padding=1)
        layers.extend([conv, *([ChannelNorm(width)] if layer_norm else []), nn.MaxPool2d(3, stride=2, padding=1)])
        layers.extend(
            _Residual(width, spectral=spectral, layer_norm=layer_norm, activation=activation) for _ in range(2)
        )
        channels = width
    layers.extend([make_activation(activation), _FinalPool(_POOLED_SIDE)])
    return layers, channels * _POOLED_SIDE**2
