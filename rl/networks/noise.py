"""Noisy nets (Fortunato et al., 2018). All the layers of a network get their noise together, in few operators."""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rl.device import native
from rl.networks.sparse.linear import Linear, linear

Layer = Callable[[Tensor], Tensor]
# With fewer weights than this in its largest layer, a network's noise stays in a CPU's cache.
LEAST_FACTORED = 2**19


class Noise(Enum):
    """How noisy layers draw on one forward pass. Every pass draws afresh."""

    OFF = "off"
    PER_BATCH = "per batch"
    PER_ROW = "per row"


class NoisyLinear(Linear):
    """A linear layer with a learned scale for the noise on each parameter. Calling it directly applies no noise."""

    def __init__(self, inputs: int, outputs: int, noise_scale: float) -> None:
        super().__init__(inputs, outputs)
        self._sigma = noise_scale / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), self._sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), self._sigma))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "_sigma"):  # `nn.Linear`'s constructor calls this before the sigmas exist.
            nn.init.constant_(self.weight_sigma, self._sigma)
            nn.init.constant_(self.bias_sigma, self._sigma)


class StoredNoise(NamedTuple):
    """The noise of one pass, which its whole batch shares. This form takes the fewest operators."""

    epsilons: list[Tensor]  # For each layer, that of its weight and that of its bias.

    def apply(self, layers: Sequence[NoisyLinear]) -> list[Layer]:
        means = [each for layer in layers for each in (layer.weight, layer.bias)]
        sigmas = [each for layer in layers for each in (layer.weight_sigma, layer.bias_sigma)]
        noisy = _Perturb.apply(*means, *sigmas, *self.epsilons)
        return [partial(linear, weight=noisy[i], bias=noisy[i + 1]) for i in range(0, len(noisy), 2)]


class _Perturb(torch.autograd.Function):
    """The means, the sigmas and the epsilons of n tensors -> each mean + sigma * epsilon.

    The backward pass of `torch._foreach_addcmul` would take two kernels for each tensor. This takes one for all.
    """

    @staticmethod
    def forward(context: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        n = len(tensors) // 3
        context.save_for_backward(*tensors[2 * n :])
        return tuple(torch._foreach_addcmul(tensors[:n], tensors[n : 2 * n], tensors[2 * n :]))

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *grads, *torch._foreach_mul(grads, context.saved_tensors), *[None] * len(grads)


class FactoredNoise(NamedTuple):
    """The same noise as its factors. This form reads the least memory, which is what counts on a CPU."""

    factors: list[tuple[Tensor, Tensor]]  # For each layer, [inputs] and [outputs].

    def apply(self, layers: Sequence[NoisyLinear]) -> list[Layer]:
        pairs = zip(layers, self.factors, strict=True)
        return [
            partial(
                linear, weight=_noisy_weight(layer, into, out_of), bias=layer.bias.addcmul(layer.bias_sigma, out_of)
            )
            for layer, (into, out_of) in pairs
        ]


BatchNoise = StoredNoise | FactoredNoise


def _noisy_weight(layer: NoisyLinear, into: Tensor, out_of: Tensor) -> Tensor:
    mean, sigma = layer.weight, layer.weight_sigma
    if native.is_usable() and mean.dtype == sigma.dtype == into.dtype == torch.float32:
        if mean.is_contiguous() and sigma.is_contiguous():
            return _PerturbByFactors.apply(mean, sigma, out_of, into)
        if mean.T.is_contiguous() and sigma.T.is_contiguous():
            return _PerturbByFactors.apply(mean.T, sigma.T, into, out_of).T
    return mean.addcmul(sigma * out_of.unsqueeze(1), into)


class _PerturbByFactors(torch.autograd.Function):
    """mean + sigma * outer(down, across), by a CPU kernel, in the precision in which a linear layer will read it."""

    @staticmethod
    def forward(context: Any, mean: Tensor, sigma: Tensor, down: Tensor, across: Tensor) -> Tensor:
        context.save_for_backward(down, across)
        result = torch.empty_like(mean, dtype=torch.bfloat16 if (is_short := native.is_bfloat16()) else None)
        threads = native.threads_for(16 * mean.numel())
        native.call("perturb", mean, sigma, down, across, result, is_short, *mean.shape, threads)
        return result

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (down, across), grad = context.saved_tensors, grad.float()
        return grad, (grad * down.unsqueeze(1)).mul_(across), None, None


class RowNoise(NamedTuple):
    """The noise of one pass, in which each row has its own."""

    factors: list[tuple[Tensor, Tensor]]  # For each layer, [B, inputs] and [B, outputs].

    def apply(self, layers: Sequence[NoisyLinear]) -> list[Layer]:
        return [partial(_with_row_noise, layer, *factors) for layer, factors in zip(layers, self.factors, strict=True)]


def draw_for_batches(layers: Sequence[NoisyLinear], passes: int) -> list[BatchNoise]:
    factors, epsilons = _draw_factors(layers, passes, None), []
    is_large = max(layer.weight.numel() for layer in layers) >= LEAST_FACTORED
    if is_large and layers[0].weight.is_cpu and native.is_usable():
        return [FactoredNoise([(into[number], out_of[number]) for into, out_of in factors]) for number in range(passes)]
    for layer, (into, out_of) in zip(layers, factors, strict=True):
        # In the order in which the weight lies in memory.
        if layer.weight.is_contiguous():
            epsilons += [out_of.unsqueeze(2) * into.unsqueeze(1), out_of]
        else:
            epsilons += [(into.unsqueeze(2) * out_of.unsqueeze(1)).mT, out_of]
    return [StoredNoise([epsilon[number] for epsilon in epsilons]) for number in range(passes)]


def draw_for_rows(layers: Sequence[NoisyLinear], rows: int, generator: torch.Generator | None = None) -> RowNoise:
    return RowNoise(_draw_factors(layers, rows, generator))


def _draw_factors(
    layers: Sequence[NoisyLinear], rows: int, generator: torch.Generator | None
) -> list[tuple[Tensor, Tensor]]:
    sizes = [size for layer in layers for size in (layer.in_features, layer.out_features)]
    draw = torch.randn(rows, sum(sizes), device=layers[0].weight.device, generator=generator)
    factors = draw.abs().sqrt_().copysign_(draw).split(sizes, dim=1)
    return list(zip(factors[::2], factors[1::2], strict=True))


def _with_row_noise(layer: NoisyLinear, into: Tensor, out_of: Tensor, x: Tensor) -> Tensor:
    """Scaling inputs and outputs equals perturbing the weights by their outer product."""
    return layer(x).addcmul(nn.functional.linear(x * into, layer.weight_sigma, layer.bias_sigma), out_of)
