"""The layers that come before a network's output streams."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from envs._names import accepts, resolve
from envs.observations import Obs, zeros
from rl.config.sections import NetworkConfig
from rl.errors import UserError
from rl.networks.hadamax import build_hadamax
from rl.networks.impala import build_impala
from rl.networks.layers import ChannelNorm, InputConv2d, LSTMCore, make_activation, require_room_for
from rl.networks.sparse.frames import output_size
from rl.networks.sparse.linear import Linear, attach_changes
from rl.networks.sparse.trunk import convolve_changes
from rl.networks.spectral import SpectralWeights, add_spectral_norm
from rl.storage.spaces import Spaces
from rl.storage.transition import RecurrentState

# Fitted convolutions cut an image into at most this many patches a side.
_PATCHES = 14
# An image with no longer side is a board or a grid, in which every cell matters.
BOARD_SIDE = 16


class Features(NamedTuple):
    """What an encoder computes in one pass. The tensors carry their gradients."""

    flat: Tensor  # [B, features], which the heads read.
    maps: list[Tensor]  # The convolutions' output, [B, C, H, W], for each image. A user's own encoder gives none.


class Encoder(nn.Module):
    """A scaler's output -> `Features`, through a trunk, an optional shared hidden layer and an optional LSTM."""

    features: int

    def __init__(self, config: NetworkConfig, spaces: Spaces, shapes: list[torch.Size]) -> None:
        super().__init__()
        self.trunk = OwnTrunk(config.encoder, spaces) if config.encoder else FittedTrunk(config, spaces, shapes)
        widths = [config.hidden_units] if config.shared_hidden else []
        self.hidden, self.features = _dense(config, self.trunk.features, widths)
        self.memory = None  # The LSTM. Stored weights have this name in their keys.
        if config.recurrent:
            require_room_for(4 * config.recurrent_units * (self.features + config.recurrent_units))
            self.memory, self.features = LSTMCore(self.features, config.recurrent_units), config.recurrent_units

    @property
    def convolutions(self) -> nn.Sequential:
        """The layers from the scaled image to its map. A module that is appended, and keeps the shape, runs too."""
        stacks: Any = self.trunk.pictures if isinstance(self.trunk, FittedTrunk) else []
        if len(stacks) != 1:
            raise UserError(
                f"encoder.convolutions needs a built-in encoder and an observation with one image, not {len(stacks)}."
            )
        return stacks[0]

    @staticmethod
    def flatten(feature_map: Tensor) -> Tensor:
        """[B, C, H, W] -> [B, H * W * C], as the layer after the convolutions reads it. This order needs no copy."""
        return feature_map.permute(0, 2, 3, 1).flatten(1)

    def forward(self, inputs: Any, recall: RecurrentState | None = None) -> Features:
        flat, maps = self.trunk(inputs)
        flat = self.hidden(flat)
        if self.memory is None:
            return Features(flat, maps)
        if recall is None:
            raise UserError("With network.recurrent, each pass needs a `recall`, from the context or the rollout.")
        return Features(self.memory(flat, recall), maps)


class FittedTrunk(nn.Module):
    """Convolutions for each image of an observation, beside one MLP for all its vectors."""

    def __init__(self, config: NetworkConfig, spaces: Spaces, shapes: list[torch.Size]) -> None:
        super().__init__()
        stacks = [_convolutions(config, shape, spaces.frame_stack or 1) for shape in shapes if len(shape) == 3]
        length = sum(shape[0] for shape in shapes if len(shape) == 1)
        self.pictures = nn.ModuleList(layers for layers, _ in stacks)  # Stored weights have this name in their keys.
        self.pictures.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._spectral = SpectralWeights(self.pictures)
        self.vectors, features = _dense(config, length, config.vector_units if length else [])
        self.features = features + sum(count for _, count in stacks)

    def forward(self, inputs: list[Tensor]) -> Features:
        if self.pictures and (sparse := convolve_changes(self.pictures[0], inputs)):
            feature_map, changes = sparse
            attach_changes(flat := Encoder.flatten(feature_map), feature_map, changes)
            return Features(flat, [feature_map])
        images, vectors = [x for x in inputs if x.ndim == 4], [x for x in inputs if x.ndim == 2]
        with self._spectral.normalized():
            maps = [layers(x) for layers, x in zip(self.pictures, images, strict=True)]
        parts = [Encoder.flatten(each) for each in maps]
        return Features(_joined([*parts, self.vectors(_joined(vectors))] if vectors else parts), maps)


class OwnTrunk(nn.Module):
    """A user's module, which gets raw observations. It is in training mode only in passes with gradients."""

    def __init__(self, settings: dict[str, Any], spaces: Spaces) -> None:
        super().__init__()
        options = dict(settings)
        name = options.pop("_target_")
        try:
            kind = name if callable(name) else resolve(str(name))
            given = {"observation_space": spaces.obs} if accepts(kind, "observation_space") else {}
            self.module = kind(**given, **options)
        except (ValueError, TypeError) as error:
            raise UserError(f"network.encoder: {error}") from error
        if not isinstance(self.module, nn.Module):
            raise UserError(
                f"network.encoder._target_={name} must make an nn.Module, not {type(self.module).__name__}."
            )
        with torch.no_grad():
            output = self.to(spaces.device)(zeros(spaces.obs, 2, device=spaces.device)).flat
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise UserError(f"{name} must return a tensor [batch, features], and gave {found} for a batch of 2.")
        self.features = output.shape[1]

    def forward(self, obs: Obs) -> Features:
        if self.module.training != (learning := self.training and torch.is_grad_enabled()):
            self.module.train(learning)
        return Features(self.module(obs), [])


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _dense(config: NetworkConfig, features: int, widths: list[int]) -> tuple[nn.Sequential, int]:
    layers = nn.Sequential()
    for width in widths:
        require_room_for(features * width)
        activation = make_activation(config.activation, in_place=True)
        layers.extend([Linear(features, width), *([nn.LayerNorm(width)] if config.layer_norm else []), activation])
        features = width
    return layers, features


def _convolutions(config: NetworkConfig, shape: torch.Size, frames: int) -> tuple[nn.Module, int]:
    """Return the layers for a [C, H, W] image of `frames` stacked frames, and how many features they give."""
    channels, *size = shape
    first = partial(InputConv2d, frames=frames, still_gain=config.still_gain)
    if config.impala_channels:
        return build_impala(config, shape, first=first)
    if config.hadamax_blocks:
        return build_hadamax(config, shape, first=first)
    plan: list[tuple[Any, ...]]  # Channels, kernel, stride and padding.
    if config.convolutions is not None:
        plan = [(conv.channels, conv.kernel, conv.stride, conv.padding) for conv in config.convolutions]
    elif max(size) <= BOARD_SIDE:
        plan = [(16, 3, 1, 1)]
    else:
        patch = [math.ceil(side / _PATCHES) for side in size]
        plan = [
            (32, patch, patch, [math.ceil(-side % p / 2) for side, p in zip(size, patch, strict=True)]),
            (32, 3, 2, 1),
        ]
    layers = nn.Sequential()
    for arguments in plan:
        require_room_for(channels * arguments[0] * math.prod(np.broadcast_to(arguments[1], 2).tolist()))
        conv = (nn.Conv2d if layers else first)(channels, *arguments)
        if config.spectral_norm:
            add_spectral_norm(conv)
        # The first layer's output may be a view, which autograd copies if it is changed in place.
        activation = make_activation(config.activation, in_place=bool(layers))
        layers.extend([conv, *([ChannelNorm(conv.out_channels)] if config.norms_maps else []), activation])
        channels, size = conv.out_channels, list(output_size(conv, size))
        if min(size) < 1:
            raise UserError(
                f"network.convolutions leave nothing of a {shape[1]}x{shape[2]} image. "
                "Use smaller kernels or strides, or null to have them fitted."
            )
    return layers, channels * math.prod(size)
