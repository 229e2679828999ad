"""Record, on any device, the operators and arguments that a CUDA graph would freeze."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

_READS = "reads a value on the host, as `if tensor:` and `.item()` do"
_SIZES = "makes a tensor whose size depends on values; use `torch.where`"
_TRANSFERS = {
    "_local_scalar_dense": _READS,
    "equal": _READS,
    "lift_fresh": "makes a tensor from Python data, as `torch.tensor(...)` and `x[i] = 1` do",
    **dict.fromkeys(("nonzero", "masked_select", "_unique2"), _SIZES),
}


def transfer_by(func: Any, args: Any) -> str | None:
    """Return how an operator involves the host, if it does."""
    name = func.overloadpacket.__name__
    if name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1]):
        name = "nonzero"
    return _TRANSFERS.get(name)


class Trace(TorchDispatchMode):
    """Records operators, host arguments, shapes, and the addresses of tensors that are older than the trace."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any]] = []
        self.transfers: list[str] = []
        self._made: dict[int, str] = {}
        self._alive: list[Any] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append((func, tree_map(self._describe, (args, kwargs))))
        if transfer := transfer_by(func, args):
            self.transfers.append(transfer)
        result = func(*args, **kwargs or {})
        inputs = {_address(x) for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)}
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and _address(tensor) not in inputs:
                self._made[_address(tensor)] = f"result of call {len(self.calls)}"
        # No address is used twice while a trace lives.
        self._alive.append((args, kwargs, result))
        return result

    def _describe(self, value: Any) -> Any:
        if isinstance(value, torch.ScriptObject):  # The profiler's handle around an optimizer's step.
            return None
        if not isinstance(value, torch.Tensor):
            return value
        origin = self._made.get(_address(value), _address(value))
        return str((origin, value.storage_offset(), value.shape, value.stride(), value.dtype))


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
