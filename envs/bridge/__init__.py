"""Any Gymnasium env as a `DeviceEnv`. See docs/own-envs.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from envs.bridge._make import from_gymnasium

__all__ = ["from_gymnasium"]


def __getattr__(name: str) -> Any:
    """Import `from_gymnasium` on first use. Async workers import this package too, and start faster without torch."""
    if name != "from_gymnasium":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from envs.bridge._make import from_gymnasium

    return from_gymnasium
