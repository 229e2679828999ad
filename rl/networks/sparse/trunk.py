"""Run an encoder's convolutions on what changed, and hand the changes on to the linear layers that read their map."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from rl.device import native
from rl.networks.layers import ChannelNorm, InputConv2d
from rl.networks.sparse.changes import Changes, Windows
from rl.networks.sparse.frames import ScaledFrames, output_size

_POSITIONWISE = (ChannelNorm, nn.ReLU, nn.GELU, nn.Tanh)
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
_own_hooks, _global_hooks = (attrgetter(*(prefix + kind for kind in _HOOKS)) for prefix in ("_", "_global_"))


def convolve_changes(layers: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, Changes] | None:
    """Return the map that `layers` make of a scaler's output, and its changes. None if they need the dense path."""
    if not isinstance(inputs, ScaledFrames) or torch.is_autocast_enabled("cpu"):
        return None
    if not native.is_usable() or not _are_plain(layers):
        return None
    stack = list(layers)
    relus = [isinstance(layer, nn.ReLU) for layer in stack] + [False]
    if (table := inputs.convolve(stack[0], relu=relus[1])) is None:
        return None
    for index, layer in enumerate(stack[1:], start=1):
        if isinstance(layer, nn.Conv2d):
            windows = Windows(layer.stride, layer.padding, output_size(layer, table.row_of.shape[1:]))  # type: ignore[arg-type]
            changes, weight = Changes.of(table, after_relu=relus[index - 1]), layer.weight.permute(2, 3, 1, 0)
            table = changes.convolve(weight, layer.bias, windows, relu=relus[index + 1])  # type: ignore[arg-type]
        elif isinstance(layer, ChannelNorm):
            table = table._replace(values=nn.LayerNorm.forward(layer, table.values))
        elif not (relus[index] and isinstance(stack[index - 1], nn.Conv2d)):  # A convolution applies its own ReLU.
            table = table._replace(values=layer(table.values))
    return table.dense(), Changes.of(table, after_relu=relus[-2], as_column=True)


def lay_out(convolutions: nn.Module, readers: Iterable[nn.Module]) -> None:
    """Order the weights in memory as the kernels read them, with the outputs last. Their shapes and values stay.

    readers: the linear layers that read the convolutions' map.
    """
    for layer in (*convolutions.children(), *readers):
        order = (2, 3, 1, 0) if type(layer) is nn.Conv2d else (1, 2, 3, 0) if type(layer) is InputConv2d else (1, 0)
        for weight in layer.parameters():
            if weight.ndim == len(order):
                weight.data = torch.empty_permuted(weight.shape, order, dtype=weight.dtype).copy_(weight.data)


def _are_plain(layers: Any) -> bool:
    """Whether they are convolutions and layers that treat each position alone, and no hook expects their maps."""
    if type(layers) is not nn.Sequential or type(next(iter(layers))) is not InputConv2d:
        return False
    if any(_global_hooks(modules)) or any(any(_own_hooks(layer)) for layer in (layers, *layers)):
        return False
    return all(type(layer) in _POSITIONWISE or _is_plain_convolution(layer) for layer in layers)


def _is_plain_convolution(conv: Any) -> bool:
    return (
        type(conv) in (nn.Conv2d, InputConv2d)
        and (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(conv.padding, str)
        and conv.bias is not None
    )
