"""Choose between torch's fast CUDA kernels and its deterministic ones."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from rl.config.sections import LearnerConfig

# Adam advises against `capturable` whenever it runs outside a graph, as it must before capture.
warnings.filterwarnings("ignore", message="This instance was constructed with capturable=True")


@contextmanager
def chosen_kernels(config: LearnerConfig, device: torch.device) -> Iterator[None]:
    """Apply `learner.tf32` and `learner.deterministic` to a block, and then restore torch's global flags.

    A program that has itself asked torch for deterministic kernels gets them here too.
    """
    if device.type != "cuda":  # CPU kernels are deterministic anyway.
        yield
        return
    cudnn: Any = torch.backends.cudnn
    was_asked = torch.are_deterministic_algorithms_enabled()
    deterministic = config.deterministic or was_asked or cudnn.deterministic
    precision = "tf32" if (not deterministic if config.tf32 is None else config.tf32) else "ieee"
    with ExitStack() as undo:

        def choose(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        choose(torch.backends.cuda.matmul, "fp32_precision", precision)
        choose(cudnn.conv, "fp32_precision", precision)
        choose(cudnn, "benchmark", not deterministic)
        if config.deterministic and not was_asked:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            # Nothing here reads memory before it is written, and filling it would take a kernel for each new tensor.
            choose(torch.utils.deterministic, "fill_uninitialized_memory", False)
            undo.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True)
        yield
