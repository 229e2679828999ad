"""The types of settings, with their ranges. docs/configuration.md lists their limits."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from rl.config.schema import Rule


def at_most(limit: int) -> Rule:
    return Rule(lambda x: x <= limit, f"at most {limit:,}")


_FITS_INT64 = Rule(lambda x: x < 2**63, "less than 2**63")
_FITS_FLOAT32 = Rule(lambda x: x == 0 or 1e-37 <= abs(x) <= 1e38, "of a size from 1e-37 to 1e38, as float32 holds")
Count = Annotated[int, Rule(lambda x: x >= 0, "0 or more"), _FITS_INT64]
PositiveCount = Annotated[int, Rule(lambda x: x >= 1, "1 or more"), _FITS_INT64]
Real = Annotated[float, _FITS_FLOAT32]
Positive = Annotated[float, Rule(lambda x: x > 0, "more than 0"), _FITS_FLOAT32]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "0 or more"), _FITS_FLOAT32]
Probability = Annotated[float, Rule(lambda x: 0 <= x <= 1, "from 0 to 1")]
Device = Annotated[str, Rule(lambda x: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", x)), "auto, cpu, cuda or cuda:N")]

# Sizes, whose limits lie far above any real use.
BatchSize = Annotated[PositiveCount, at_most(2**20)]
Width = Annotated[PositiveCount, at_most(2**16)]
Length = Annotated[PositiveCount, at_most(2**16)]
Small = Annotated[PositiveCount, at_most(2**12)]


@dataclass(frozen=True)
class Schedule:
    """A value that moves linearly from `start` to `end` over `steps` (None: the whole run), and then holds.

    If `shape` is exponential, its gap to `end` shrinks by a factor of e in each `steps`.
    """

    start: Probability
    end: Probability
    steps: PositiveCount | None = None
    shape: Literal["linear", "exponential"] = "linear"
