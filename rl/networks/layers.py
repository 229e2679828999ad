"""The layers that torch does not have."""

import math
from enum import Enum
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class MotionConv2d(nn.Conv2d):
    """A convolution of `frames` stacked frames, in which their mean counts only `still_gain` times.

    Still things, such as a score or a wall of bricks, cover far more pixels than a ball, and would drown it out.
    """

    def __init__(self, *arguments: Any, frames: int, still_gain: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._frames, self._damping = frames, 1 - still_gain

    def forward(self, x: Tensor) -> Tensor:
        # The same as damping the input, which is far larger than the weights.
        weight = self.weight.unflatten(1, (self._frames, -1))
        weight = weight - self._damping * weight.mean(dim=1, keepdim=True)
        return self._conv_forward(x, weight.flatten(1, 2), self.bias)


class Noise(Enum):
    """How noisy layers draw on one forward pass. Every pass draws afresh."""

    OFF = "off"
    PER_BATCH = "per batch"
    PER_ROW = "per row"


class NoisyLinear(nn.Linear):
    """A linear layer with learned, factorised Gaussian noise on its parameters (Fortunato et al., 2018)."""

    def __init__(self, inputs: int, outputs: int, noise_scale: float) -> None:
        super().__init__(inputs, outputs)
        sigma = noise_scale / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))

    def forward(self, x: Tensor, noise: Noise = Noise.OFF) -> Tensor:
        mean = super().forward(x)
        if noise is Noise.OFF:
            return mean
        rows = x.shape[-2] if noise is Noise.PER_ROW else 1
        draw = torch.randn(rows, self.in_features + self.out_features, device=x.device)
        into, out_of = draw.abs().sqrt().copysign(draw).split([self.in_features, self.out_features], dim=1)
        # Scaling inputs and outputs equals perturbing the weights by their outer product, and lets each row differ.
        return mean + nn.functional.linear(x * into, self.weight_sigma, self.bias_sigma) * out_of


class Head(nn.Module):
    """Linear layers of the given widths with ReLU between them; noisy if there is a `noise_scale`."""

    def __init__(self, widths: list[int], noise_scale: float | None = None) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Linear(inputs, outputs) if noise_scale is None else NoisyLinear(inputs, outputs, noise_scale)
            for inputs, outputs in pairwise(widths)
        )

    def forward(self, x: Tensor, noise: Noise = Noise.OFF) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = x.relu() if depth else x
            x = layer(x, noise) if isinstance(layer, NoisyLinear) else layer(x)
        return x


class QuantileEmbedding(nn.Module):
    """Make features depend on a quantile's fraction (Dabney et al., 2018)."""

    frequencies: Tensor

    def __init__(self, features: int, cosines: int = 64) -> None:
        super().__init__()
        self.layer = nn.Linear(cosines, features)
        self.register_buffer("frequencies", torch.arange(cosines) * math.pi, persistent=False)

    def forward(self, features: Tensor, fractions: Tensor) -> Tensor:
        """[B, F], [B, Q] -> [Q, B, F]. In this order a row's quantiles share its draw of noise."""
        return features * self.layer((fractions.T.unsqueeze(2) * self.frequencies).cos()).relu()
