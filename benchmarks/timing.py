"""Interleaved timing. A shared machine's speed drifts, so only ratios within one round mean much."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

import numpy as np

Name = TypeVar("Name", bound=Hashable)
# Does a little work, and returns how many frames or steps that was.
Work = Callable[[], int]


def rates(contestants: Mapping[Name, Work], *, rounds: int, seconds: float) -> dict[Name, np.ndarray]:
    """Return each contestant's work per second in each round. Every other round runs them in reverse."""
    results: dict[Name, list[float]] = {name: [] for name in contestants}
    for work in contestants.values():
        work()
    for round_ in range(rounds):
        for name in list(contestants)[:: -1 if round_ % 2 else 1]:
            done, began = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < seconds:
                done += contestants[name]()
            results[name].append(done / elapsed)
    return {name: np.array(values) for name, values in results.items()}


def spread(ratios: np.ndarray, form: str = "{:.2f}x") -> str:
    """Return the median over rounds, with the lowest and the highest."""
    median, lowest, highest = (form.format(value) for value in np.percentile(ratios, [50, 0, 100]))
    return f"{median} ({lowest} to {highest})"


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
