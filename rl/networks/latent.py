"""The layers with which SPR (Schwarzer et al., 2021) predicts its own latent states."""

from typing import Any

import torch
from torch import Tensor, nn

from rl.networks.encoders import Encoder
from rl.networks.policies import QBody


class Rescale(nn.Module):
    """Scale each [C, H, W] map of a batch to the range from 0 to 1."""

    def forward(self, x: Tensor) -> Tensor:
        flat = Encoder.flatten(x)
        if x.requires_grad:  # These two also find where the extremes are, which makes their gradients cheap.
            least, most = flat.min(dim=1, keepdim=True).values, flat.max(dim=1, keepdim=True).values
        else:
            least, most = flat.amin(dim=1, keepdim=True), flat.amax(dim=1, keepdim=True)
        return _as_maps((flat - least) * (most - least + 1e-5).reciprocal(), like=x)


class ScaleGradient(nn.Module):
    """The identity, with its gradient multiplied by `factor`."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x.detach().lerp(x, self.factor) if x.requires_grad else x


class TransitionModel(nn.Module):
    """Predicts the encoder's next maps from its present one and the actions that follow."""

    planes: Tensor

    def __init__(self, channels: int, actions: int, *, batch_norm: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels + actions, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            # It only ever runs in an update, so it needs no running statistics.
            nn.BatchNorm2d(channels, track_running_stats=False) if batch_norm else nn.Identity(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            Rescale(),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("planes", torch.eye(actions)[..., None, None], persistent=False)

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        """[B, C, H, W], [K, B] -> [K * B, H * W * C], the next K maps as the encoder flattens them."""
        first: Any = self.layers[0]
        parts = first.weight.split([latent.shape[1], len(self.planes)], dim=1)
        of_latent, of_planes = (part.contiguous(memory_format=torch.channels_last) for part in parts)
        # What its one-hot planes add to the first convolution depends on the action alone, so it is computed once.
        effects = nn.functional.conv2d(self.planes.expand(-1, -1, *latent.shape[2:]), of_planes, first.bias, padding=1)
        predicted = []
        for effect in self.planes.flatten(1)[action] @ Encoder.flatten(effects):
            latent = self.layers[1:](nn.functional.conv2d(latent, of_latent, padding=1) + _as_maps(effect, like=latent))
            predicted.append(Encoder.flatten(latent))
        return torch.cat(predicted)


class Projection(nn.Module):
    """A Q-network's first linear layer, or those of its streams side by side, with no noise and no activation."""

    def __init__(self, body: QBody) -> None:
        super().__init__()
        shared = [layer for layer in body.encoder.hidden if isinstance(layer, nn.Linear)]
        linears: list[Any] = shared or [
            stream.layers[0] for stream in (body.state_stream, body.action_stream) if stream
        ]
        self.layers, self.features = nn.ModuleList(linears), sum(layer.out_features for layer in linears)

    def forward(self, flat: Tensor) -> Tensor:
        return torch.cat([layer(flat) for layer in self.layers], dim=1)


def _as_maps(flat: Tensor, *, like: Tensor) -> Tensor:
    """The inverse of `Encoder.flatten`."""
    return flat.unflatten(1, (*like.shape[2:], -1)).permute(0, 3, 1, 2)
