"""Find the device that a setting names."""

import logging
import os
from pathlib import Path

import torch

from rl.errors import UserError

# Linux's driver makes a folder here for each GPU, and WSL has only its library.
_SIGNS_OF_A_GPU = ("proc/driver/nvidia/gpus/*", "usr/lib/wsl/lib/libcuda.so*")

_log = logging.getLogger(__name__)


def find_device(key: str, name: str, default_index: int = 0) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        obstacle = _why_a_gpu_is_unusable()
        if name != "auto":
            raise UserError(
                f"{key}={name} is absent: {obstacle or 'torch finds no GPU. Check nvidia-smi'}, or use {key}=cpu."
            )
        if obstacle:
            _log.warning("This runs on the CPU: %s, or give %s=cpu.", obstacle, key)
        return torch.device("cpu")
    index, count = int(name.partition(":")[2] or default_index), torch.cuda.device_count()
    if index >= count:
        raise UserError(f"{key}=cuda:{index} is absent: torch finds {count} GPU(s), numbered from cuda:0.")
    return torch.device("cuda", index)


def _why_a_gpu_is_unusable() -> str | None:
    """Return the cause and the remedy, or None if there is no GPU or the user has hidden it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _has_gpu():
        return None
    if not torch.version.cuda:
        return "there is a GPU, but this torch is built without CUDA. Install a CUDA build of torch"
    cause = "it is not available"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0].partition(". Please")[0].rstrip(".")
    return (
        f"there is a GPU, but torch, which is built for CUDA {torch.version.cuda}, cannot use it ({cause}). "
        "Update the NVIDIA driver, or install a build of torch for the CUDA version that nvidia-smi shows"
    )


def _has_gpu() -> bool:
    # Torch counts GPUs through the driver's own library, which answers even where CUDA cannot start.
    return torch.cuda.device_count() > 0 or any(any(Path("/").glob(sign)) for sign in _SIGNS_OF_A_GPU)
