"""Scores as text."""

import math

_SIGNIFICANT = 3


def format_score(value: float, *, beside: float | None = None, grouped: bool = False) -> str:
    """Return one decimal, or as many as show three digits. Beside a margin, as many as show that."""
    if not math.isfinite(value):
        return str(value)
    if 0 < max(abs(value), beside or 0) < 1e-5:
        return f"{value:.{_SIGNIFICANT}g}"
    decimals = _decimals(value, _SIGNIFICANT) if not beside else _decimals(beside, 1 if beside >= 0.1 else 2)
    text = format(value, f"{',' * grouped}.{min(decimals, 9)}f")
    return text if beside else text.rstrip("0") + "0" * text.rstrip("0").endswith(".")


def _decimals(value: float, digits: int) -> int:
    return max(1, digits - 1 - math.floor(math.log10(abs(value)))) if value else 1
