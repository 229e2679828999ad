"""A network's first weights. Layers of a user's own encoder keep theirs."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from rl.networks.encoders import OwnTrunk
from rl.networks.hadamax import Block
from rl.networks.spectral import SpectralWeights

Layer = nn.Linear | nn.Conv2d
# The deviation of a standard normal that is cut off at 2.
_CUT_DEVIATION = 0.87962566103423978


def initialize(body: nn.Module, name: str, *, outputs: list[nn.Module]) -> None:
    """Apply `network.initializer`. `outputs` are the last layers."""
    if name == "default":
        return
    products = {layer for block in body.modules() if isinstance(block, Block) for layer in block.modules()}
    for layer in _layers(body):
        fan_in, fan_out = (layer.weight.numel() // size for size in layer.weight.shape[:2])
        if name == "xavier":
            _fill(layer, nn.init.xavier_uniform_)
        elif layer in products:
            _fill(layer, partial(_cut_normal, variance=2 / (fan_in + fan_out)))
        else:
            _fill(layer, partial(_cut_normal, variance=(1 if layer in outputs else 2) / fan_in))


def initialize_orthogonally(body: nn.Module, gains: dict[nn.Module, float]) -> None:
    """As OpenAI Baselines does. A layer that has no gain here gets the root of 2."""
    for layer in _layers(body):
        weight = nn.init.orthogonal_(torch.empty(layer.weight.shape), gains.get(layer, 2**0.5))
        _fill(layer, partial(Tensor.copy_, other=weight))


def _layers(body: nn.Module) -> Iterator[Layer]:
    users = {layer for trunk in body.modules() if isinstance(trunk, OwnTrunk) for layer in trunk.modules()}
    return (layer for layer in body.modules() if isinstance(layer, Layer) and layer not in users)


@torch.no_grad()
def _fill(layer: Layer, draw: Callable[[Tensor], object]) -> None:
    normed = list(SpectralWeights(layer))
    draw(normed[0].weight if normed else layer.weight)
    if layer.bias is not None:
        layer.bias.zero_()
    for norm, weight in normed:
        norm.settle(weight)


def _cut_normal(weight: Tensor, *, variance: float) -> None:
    """Flax's normal initialisers: cut off at two deviations, and widened to keep the variance."""
    nn.init.trunc_normal_(weight).mul_(math.sqrt(variance) / _CUT_DEVIATION)
