"""Check shapes, since a wrong one tends to broadcast without an error."""

from torch import Tensor


def require_same_shape(**tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        found = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"These must have the same shape: {found}.")
