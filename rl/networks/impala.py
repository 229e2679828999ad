"""The residual encoder of Espeholt et al. (2018), as Clark et al. (2024) use it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rl.config.sections import NetworkConfig
from rl.networks.layers import ChannelNorm, make_activation, require_room_for
from rl.networks.spectral import add_spectral_norm

# Pooling to this many cells a side makes the number of features independent of the image's size.
_POOLED_SIDE = 6


class _Residual(nn.Module):
    def __init__(self, config: NetworkConfig, channels: int) -> None:
        super().__init__()
        self.activation = make_activation(config.activation)
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        norm = ChannelNorm if config.layer_norm is True else nn.Identity
        self.first_norm, self.second_norm = norm(channels), norm(channels)
        if config.spectral_norm:
            add_spectral_norm(self.first)
            add_spectral_norm(self.second)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.first_norm(self.first(self.activation(x)))
        return x + self.second_norm(self.second(self.activation(inner)))


class _FinalPool(nn.AdaptiveMaxPool2d):
    """Adaptive max-pooling. Torch's has no deterministic gradient on a GPU, so that mode takes plain maxima."""

    def forward(self, x: Tensor) -> Tensor:
        if not torch.are_deterministic_algorithms_enabled():
            return super().forward(x)
        for axis in (2, 3):
            side = x.shape[axis]
            spans = [(i * side // _POOLED_SIDE, -(-(i + 1) * side // _POOLED_SIDE)) for i in range(_POOLED_SIDE)]
            x = torch.stack([x.narrow(axis, start, end - start).amax(dim=axis) for start, end in spans], dim=axis)
        return x


def build_impala(config: NetworkConfig, channels: int, *, first: Callable[..., nn.Conv2d]) -> tuple[nn.Sequential, int]:
    """Return the layers for an image of `channels`, and how many features they give. `first` makes the first layer."""
    layers = nn.Sequential()
    for width in config.impala_channels:
        require_room_for(5 * 9 * width * max(width, channels))
        layers.append((nn.Conv2d if layers else first)(channels, width, 3, padding=1))
        if config.layer_norm is True:
            layers.append(ChannelNorm(width))
        layers.extend([nn.MaxPool2d(3, stride=2, padding=1), _Residual(config, width), _Residual(config, width)])
        channels = width
    layers.extend([make_activation(config.activation), _FinalPool(_POOLED_SIDE)])
    return layers, channels * _POOLED_SIDE**2
