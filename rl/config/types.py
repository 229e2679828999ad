"""The kinds of value that settings have."""

import re
from dataclasses import dataclass
from typing import Annotated

from rl.config.schema import Rule

_FITS_INT64 = Rule(lambda x: x < 2**63, "less than 2**63")
Count = Annotated[int, Rule(lambda x: x >= 0, "0 or more"), _FITS_INT64]
PositiveCount = Annotated[int, Rule(lambda x: x >= 1, "1 or more"), _FITS_INT64]
Positive = Annotated[float, Rule(lambda x: x > 0, "more than 0")]
NonNegative = Annotated[float, Rule(lambda x: x >= 0, "0 or more")]
Probability = Annotated[float, Rule(lambda x: 0 <= x <= 1, "from 0 to 1")]
Device = Annotated[str, Rule(lambda x: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", x)), "auto, cpu, cuda or cuda:N")]


@dataclass(frozen=True)
class Schedule:
    """A value that moves linearly from `start` to `end` over `steps` (None: the whole run), and then holds."""

    start: Probability
    end: Probability
    steps: PositiveCount | None = None
