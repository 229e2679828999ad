"""Spectral normalisation (Miyato et al., 2018) of convolutions, all of a network's at once.

Torch's own takes a dozen small operators for each layer in each pass. Here layers of one shape share them, and so do
all the passes within a `normalized` block. The state dict has the same keys as with torch's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils import parametrize

_STEPS_TO_SETTLE = 16


class SpectralNorm(nn.Module):
    """Divides a weight by its largest singular value, as estimated by the singular vectors `_u` and `_v`."""

    _u: Tensor  # [out].
    _v: Tensor  # [in * height * width].

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.register_buffer("_u", normalize(weight.new_empty(len(weight)).normal_(), dim=0))
        self.register_buffer("_v", normalize(weight.new_empty(weight[0].numel()).normal_(), dim=0))
        self.ready: Tensor | None = None  # The result, within `normalized`.
        self.settle(weight)

    def forward(self, weight: Tensor) -> Tensor:
        return _divided([(self, weight)], refine=False)[0] if self.ready is None else self.ready

    @torch.no_grad()
    def settle(self, weight: Tensor) -> None:
        """Find the singular vectors of a new weight."""
        for _ in range(_STEPS_TO_SETTLE):
            _divided([(self, weight)], refine=True)


def add_spectral_norm(conv: nn.Conv2d) -> None:
    parametrize.register_parametrization(conv, "weight", SpectralNorm(conv.weight))


class SpectralWeights:
    """The weights of a network that have spectral norm."""

    def __init__(self, network: nn.Module) -> None:
        lists = (module for module in network.modules() if isinstance(module, parametrize.ParametrizationList))
        self._lists: list[Any] = [each for each in lists if isinstance(each[0], SpectralNorm)]

    def __contains__(self, module: nn.Module) -> bool:
        """Whether `module` is the holder of one of the weights."""
        return module in self._lists

    @contextmanager
    def unnormalized(self) -> Iterator[None]:
        """Let a block write each layer's raw weight as `layer.weight`. Afterwards, estimate the norms again."""
        for each in self._lists:
            each[0].ready = each.original.detach()
        try:
            yield
        finally:
            for each in self._lists:
                each[0].ready = None
                each[0].settle(each.original)

    @contextmanager
    def normalized(self) -> Iterator[None]:
        """Normalise the weights once for all the passes in a block, unless an enclosing block already has.

        If they need gradients, this first refines the estimates with one step of the power method.
        """
        by_shape = defaultdict(list)
        for each in self._lists:
            if each[0].ready is None:
                by_shape[each.original.shape].append((each[0], each.original))
        try:
            for group in by_shape.values():
                norm, weight = group[0]
                learns = torch.is_grad_enabled() and norm.training and weight.requires_grad
                for (norm, _), result in zip(group, _divided(group, refine=learns), strict=True):
                    norm.ready = result
            yield
        finally:
            for group in by_shape.values():
                for norm, _ in group:
                    norm.ready = None


def _divided(group: list[tuple[SpectralNorm, Tensor]], *, refine: bool) -> Sequence[Tensor]:
    """Return the normalised weights of layers that all have one shape, with channels last."""
    inputs, height, width = group[0][1].shape[1:]
    us, vs = [norm._u for norm, _ in group], [norm._v for norm, _ in group]
    weights = torch.stack([weight.permute(0, 2, 3, 1) for _, weight in group])
    matrices = weights.flatten(2)
    with torch.no_grad():
        v = torch.stack(vs).view(-1, inputs, height * width).transpose(1, 2).reshape(len(group), -1, 1)
        if refine:
            u = normalize((matrices @ v).float(), dim=1)
            v = normalize((matrices.transpose(1, 2) @ u).float(), dim=1)
            stored_v = v.view(-1, height * width, inputs).transpose(1, 2).flatten(1)
            torch._foreach_copy_([*us, *vs], [*u.squeeze(2), *stored_v])
        else:
            u = torch.stack(us).unsqueeze(2)
    # The gradient of a matrix product here would be an outer product, for which torch needs a C compiler on a GPU.
    largest = (matrices * (u * v.transpose(1, 2))).sum(dim=(1, 2), keepdim=True)
    return (matrices / largest).view_as(weights).permute(0, 1, 4, 2, 3).unbind()
