"""Format scores as text."""

import math
import re

_SIGNIFICANT = 3


def format_score(value: float, *, beside: float | None = None, grouped: bool = False) -> str:
    """Format with one decimal, or with enough for three significant digits.

    beside: a margin of error, whose size then decides the decimals. grouped: whether commas separate thousands.
    """
    if not math.isfinite(value):
        return str(value)
    if 0 < max(abs(value), beside or 0) < 1e-5:
        return f"{value:.{_SIGNIFICANT}g}"
    decimals = _decimals(value, _SIGNIFICANT) if not beside else _decimals(beside, 1 if beside >= 0.1 else 2)
    text = format(value, f"{',' if grouped else ''}.{min(decimals, 9)}f")
    return text if beside else re.sub(r"(?<=\.\d)(\d*?)0+$", r"\1", text)  # Trailing zeros, after the first decimal.


def _decimals(value: float, digits: int) -> int:
    return max(1, digits - 1 - math.floor(math.log10(abs(value)))) if value else 1
