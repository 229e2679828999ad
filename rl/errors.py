"""Errors that a user can fix."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_FEW = 12


class UserError(Exception):
    """A failure whose message names the cause and the remedy. The commands print it without a traceback."""


class NoMemoryError(UserError):
    """There is too little free memory. The work may fit once another job has ended."""


class EnvError(RuntimeError):
    """An env raised, gave a value that is not finite, or lost its worker. What it raised is chained."""


@contextmanager
def wrapping_env_errors(title: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # Some envs exit when their window is closed.
        raise EnvError(f"The env {title} failed with {type(error).__name__}: {error}") from error


def missing_extra(feature: str, extra: str) -> UserError:
    """Return the error for a feature whose optional dependencies are not installed."""
    return UserError(f'{feature} needs an extra. In the checkout, run: pip install ".[{extra}]"')


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence with the known name nearest to `name`, or if none is near and they are few, with all."""
    known = sorted(known)
    nearest = get_close_matches(name, known, n=1)
    if not nearest and len(known) > _FEW:
        nearest = get_close_matches(name, known, n=3, cutoff=0)
    return f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from: {', '.join(known)}."
