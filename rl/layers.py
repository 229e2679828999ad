"""The parts that networks are made of."""

import math
from enum import Enum
from itertools import pairwise

import torch
from torch import Tensor, nn

from rl.config import NetworkConfig
from rl.errors import UserError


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
        rows = len(x) if noise is Noise.PER_ROW else 1
        draw = torch.randn(rows, self.in_features + self.out_features, device=x.device)
        into, out_of = draw.abs().sqrt().copysign(draw).split([self.in_features, self.out_features], dim=1)
        # Scaling inputs and outputs equals perturbing the weights by their outer product, and lets each row differ.
        return mean + nn.functional.linear(x * into, self.weight_sigma, self.bias_sigma) * out_of


class Stream(nn.Module):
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


class InputScaler(nn.Module):
    """Turn observations into an encoder's input: (x - mean) / scale, with images as channels-last [B, C, H, W].

    An observation of three axes is an image [C, H, W]; one of four is a stack of colour frames [stack, H, W, 3]; any
    other is a vector. Until `calibrate` is called, bytes are scaled to [0, 1] and floats pass as they are.
    """

    mean: Tensor
    gain: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, obs_shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self._range = 255.0 if dtype == torch.uint8 else 1.0
        self.register_buffer("mean", self._arrange(torch.zeros(1, *obs_shape, dtype=dtype)))
        # Pixels and bytes share one unit, and so one scale. Each element of another vector has its own.
        scales = self.mean.shape if self.mean.ndim == 2 and dtype != torch.uint8 else ()
        self.register_buffer("gain", torch.full(scales, 1 / self._range))
        self.register_buffer("variance", torch.zeros(scales))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, obs: Tensor) -> Tensor:
        return self._arrange(obs).sub_(self.mean).mul_(self.gain)

    def calibrate(self, obs: Tensor) -> None:
        """Count a batch into the per-element mean and the scale, which is 4 standard deviations of what is left."""
        x = self._arrange(obs)
        self.count += len(x)
        before = x - self.mean
        self.mean += before.sum(dim=0) / self.count
        spread = (before * (x - self.mean)).mean(dim=0 if self.variance.ndim else None)  # Welford's update.
        self.variance += (spread - self.variance) * len(x) / self.count
        # The floor keeps a screen that stood still during warm-up from blowing up when it moves.
        self.gain.copy_(1 / (4 * self.variance.clamp(min=0).sqrt()).clamp(min=self._range / 100))

    @staticmethod
    def _arrange(obs: Tensor) -> Tensor:
        if obs.ndim == 5:
            obs = obs.movedim(4, 2).flatten(1, 2)
        if obs.ndim != 4:
            return obs.reshape(len(obs), -1).to(torch.float32, copy=True)
        # On a CPU, this is about twice as fast as asking `to` for the memory format.
        return torch.stack(obs.unbind(dim=1), dim=3).float().permute(0, 3, 1, 2)


class _FlattenPixels(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # In this order a channels-last tensor flattens without a copy.
        return x.permute(0, 2, 3, 1).flatten(1)


def build_encoder(config: NetworkConfig, input_shape: torch.Size) -> tuple[nn.Sequential, int]:
    """Return the layers that come before the output streams, and how many features they give."""
    layers: list[nn.Module] = []
    if len(input_shape) == 3:
        channels, *size = input_shape
        for conv in config.convolutions:
            layers += [nn.Conv2d(channels, conv.channels, conv.kernel, conv.stride, conv.padding), nn.ReLU(True)]
            channels, size = conv.channels, [(s + 2 * conv.padding - conv.kernel) // conv.stride + 1 for s in size]
            if min(size) < 1:
                raise UserError(
                    f"network.convolutions leave nothing of a {input_shape[1]}x{input_shape[2]} image. "
                    "Use fewer layers, or smaller kernels or strides."
                )
        layers.append(_FlattenPixels())
        features, widths = channels * math.prod(size), []
    else:
        features, widths = input_shape[0], config.vector_units
    for width in [*widths, config.hidden_units] if config.shared_hidden else widths:
        layers += [nn.Linear(features, width), nn.ReLU(True)]
        features = width
    encoder = nn.Sequential(*layers)
    return encoder.to(memory_format=torch.channels_last), features  # type: ignore[call-overload]
