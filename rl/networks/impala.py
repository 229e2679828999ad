"""The residual encoder of Espeholt et al. (2018), as Clark et al. (2024) use it."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

# Pooling to this many cells a side makes the number of features independent of the picture's size.
_POOLED_SIDE = 6


class _Residual(nn.Module):
    def __init__(self, channels: int, *, spectral: bool) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        if spectral:
            spectral_norm(self.first)
            spectral_norm(self.second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


def build_impala(
    channels: int, stages: list[int], *, spectral: bool, first: Callable[..., nn.Conv2d]
) -> tuple[nn.Sequential, int]:
    """Return the layers for a picture of `channels`, and how many features they give. `first` makes the first layer."""
    layers = nn.Sequential()
    for width in stages:
        conv = (nn.Conv2d if layers else first)(channels, width, 3, padding=1)
        layers.extend([conv, nn.MaxPool2d(3, stride=2, padding=1)])
        layers.extend(_Residual(width, spectral=spectral) for _ in range(2))
        channels = width
    layers.extend([nn.ReLU(), nn.AdaptiveMaxPool2d(_POOLED_SIDE)])
    return layers, channels * _POOLED_SIDE**2
