"""Batched environments whose state and results are tensors on one device."""

try:
    import fcntl  # noqa: F401
except ImportError:
    raise ImportError(
        "Resident RL does not run on Windows itself. Use WSL: run `wsl --install`, and install it there."
    ) from None
