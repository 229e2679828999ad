"""Copy an env's arrays into tensors on one device. Device arrays never pass through the host."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space
from torch import Tensor

from envs.observations import own_dtype, tensor_dtype

HOST_VALUES = (np.ndarray, np.generic, int, float, list, tuple)


class Column:
    """Collects one [N, ...] result of a step from the envs: `put` each row or all of them, then `take`."""

    def __init__(self, name: str, space: Space[Any], num_envs: int, device: torch.device) -> None:
        assert space.shape is not None
        self._name, self._shape, self._device = name, (num_envs, *space.shape), device
        self._dtype, self._final_dtype = own_dtype(space), tensor_dtype(space)
        self._takes_floats = self._dtype.is_floating_point or name in ("terminated", "truncated")
        self._staging: np.ndarray | None = None
        self._device_rows: list[tuple[int | slice, Tensor]] = []

    def put(self, rows: int | slice, value: Any) -> None:
        """Copy `value` at once, since the env may overwrite it on its next call."""
        shape = self._shape if isinstance(rows, slice) else self._shape[1:]
        array: Any = np.asarray(value) if isinstance(value, HOST_VALUES) else as_tensor(value, self._name)
        if len(self._shape) == 1 and array.shape == (*shape, 1):
            array = array[..., 0]
        if array.shape != shape:
            raise ValueError(f"{self._name} has shape {tuple(array.shape)}, but its space needs {shape}.")
        is_tensor = isinstance(array, Tensor)
        if not self._takes_floats and (array.is_floating_point() if is_tensor else array.dtype.kind == "f"):
            raise ValueError(f"{self._name} is {array.dtype}, but its space is {self._dtype}. Make the two agree.")
        if is_tensor and not array.is_cpu:
            # The env writes on streams that we do not know, both before our copy and after it.
            wait_for(array.device)
            self._device_rows.append((rows, array.to(self._device, self._final_dtype, copy=True)))
            wait_for(array.device)
            return
        if self._staging is None:
            # Torch does not reuse a pinned block until the upload from it is over.
            self._host = torch.zeros(self._shape, dtype=self._dtype, pin_memory=self._device.type == "cuda")
            self._staging = self._host.numpy()
        if is_tensor:
            self._host[rows] = array
        else:
            self._staging[rows] = array

    def take(self) -> Tensor:
        """Return what was put, with zeros in the other rows, and start afresh."""
        rows, self._device_rows = self._device_rows, []
        if self._staging is not None:
            self._staging = None
            result = self._host.to(self._device, non_blocking=True).to(self._final_dtype)
        elif rows and isinstance(rows[0][0], slice):
            return rows[0][1]
        else:
            result = torch.zeros(self._shape, dtype=self._final_dtype, device=self._device)
        for row, tensor in rows:
            result[row] = tensor
        return result


def wait_for(device: torch.device) -> None:
    """Wait for every stream of `device`, those of other libraries included."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def as_numpy(value: Any) -> np.ndarray:
    return value.cpu().numpy() if isinstance(value, Tensor) else np.asarray(value)


def as_tensor(value: Any, name: str) -> Tensor:
    """Return the values of another library's array as a tensor on the device where they are."""
    if isinstance(value, Tensor):
        return value.detach()
    # Torch has no negative strides, and some versions abort on them. So such axes are read forwards and then flipped.
    if hasattr(value, "__dlpack__"):
        backwards = [axis for axis, stride in enumerate(getattr(value, "strides", None) or ()) if stride < 0]
        if backwards:
            value = value[tuple(slice(None, None, -1 if axis in backwards else 1) for axis in range(len(value.shape)))]
        tensor = torch.from_dlpack(value)
    elif hasattr(value, "__cuda_array_interface__"):
        interface, backwards = read_forwards(value.__cuda_array_interface__)
        tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, owner=value))
    else:
        raise ValueError(
            f"{name} is a {type(value).__name__}. It must be a number, a NumPy array, or an array with `__dlpack__` "
            "or `__cuda_array_interface__`."
        )
    if backwards:
        wait_for(tensor.device)
    return tensor.flip(backwards) if backwards else tensor


def read_forwards(interface: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    """Return an array interface to the same memory with no negative stride, and the axes that this reverses."""
    strides = interface.get("strides") or ()
    backwards = [axis for axis, stride in enumerate(strides) if stride < 0]
    start = interface["data"][0] + sum((interface["shape"][axis] - 1) * strides[axis] for axis in backwards)
    # Torch refuses read-only memory, and we only read.
    return {**interface, "data": (start, False), "strides": tuple(map(abs, strides)) or None}, backwards
