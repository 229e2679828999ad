"""Draw a network's initial weights, and draw them again to reset it."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from rl.errors import UserError
from rl.networks.encoders import OwnTrunk
from rl.networks.hadamax import Block
from rl.networks.spectral import SpectralWeights

# The standard deviation of a unit normal that is truncated at 2.
_TRUNCATED_DEVIATION = 0.87962566103423978


@torch.no_grad()
def initialize(body: nn.Module, name: str, *, outputs: dict[nn.Module, float]) -> None:
    """Apply "default" (torch's), "orthogonal", "xavier" or "he" to all layers but those of a user's own encoder.

    outputs: the last layers, each with a factor for its weights.
    """
    if name == "default":
        return
    users, products = _within(body, OwnTrunk), _within(body, Block)
    for layer in body.modules():
        if not isinstance(layer, nn.Linear | nn.Conv2d) or layer in users:
            continue
        fan_in, fan_out = (layer.weight.numel() // size for size in layer.weight.shape[:2])
        draw: Callable[[Tensor], Tensor]
        if name == "orthogonal":  # As OpenAI Baselines does.
            draw = partial(_orthogonal, gain=1 if layer in outputs else 2**0.5)
        elif name == "xavier":
            draw = nn.init.xavier_uniform_
        elif layer in products:
            draw = partial(_truncated_normal, variance=2 / (fan_in + fan_out))
        else:
            draw = partial(_truncated_normal, variance=(1 if layer in outputs else 2) / fan_in)
        vars(layer)["_initializer"] = partial(_fill, draw=draw, factor=outputs.get(layer, 1))  # For `reset_weights`.
        with SpectralWeights(layer).unnormalized():
            vars(layer)["_initializer"](layer)


@torch.no_grad()
def reset_weights(module: nn.Module, *, keep: float = 0.0) -> None:
    """Draw the weights of a network, or of any part of one, again as they were first drawn.

    Call it from `Agent.run_on_host`. It works in place, so a captured graph stays valid. Layers that you made yourself
    are drawn by their `reset_parameters`. `Updater.reset` clears the optimizer's state.

    keep: the share of the old weights that stays, as in the shrink-and-perturb of Ash and Adams (2020).
    """
    if not 0 <= keep <= 1:
        raise ValueError(f"keep must be from 0 to 1, not {keep}.")
    spectral = SpectralWeights(module)
    for name, layer in module.named_modules():
        if list(layer.parameters(recurse=False)) and not hasattr(layer, "reset_parameters") and layer not in spectral:
            raise UserError(f"Cannot reset {name or 'the module'}: give {type(layer).__name__} a reset_parameters().")
    tensors = [each for each in module.state_dict().values() if each.is_floating_point()]
    olds = [each.clone() for each in tensors]
    with spectral.unnormalized():
        module.apply(_redraw)  # Children come first, so a parent's own scheme wins.
        if keep:
            for tensor, old in zip(tensors, olds, strict=True):
                tensor.lerp_(old, keep)


def _redraw(layer: nn.Module) -> None:
    if callable(reset := getattr(layer, "reset_parameters", None)):
        reset()
    if initializer := vars(layer).get("_initializer"):
        initializer(layer)


def _within(body: nn.Module, kind: type[nn.Module]) -> set[nn.Module]:
    return {layer for part in body.modules() if isinstance(part, kind) for layer in part.modules()}


def _fill(layer: nn.Linear | nn.Conv2d, *, draw: Callable[[Tensor], Tensor], factor: float) -> None:
    draw(layer.weight).mul_(factor)
    if layer.bias is not None:
        layer.bias.zero_()


def _orthogonal(weight: Tensor, *, gain: float) -> Tensor:
    return weight.copy_(nn.init.orthogonal_(torch.empty(weight.shape), gain))  # Torch's cannot fill channels-last.


def _truncated_normal(weight: Tensor, *, variance: float) -> Tensor:
    """Flax's normal initialisers: truncated at two standard deviations, and widened to keep the variance."""
    return nn.init.trunc_normal_(weight).mul_(math.sqrt(variance) / _TRUNCATED_DEVIATION)
