"""Lengths of time, as people read them."""

from __future__ import annotations

import math

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def age(seconds: float) -> str:
    """A duration in one unit, rounded down."""
    return next((f"{int(seconds // size)}{unit}" for unit, size in _UNITS if seconds >= size), "0s")


def duration(seconds: float) -> str:
    """A duration in two units, or to a tenth of a second."""
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    whole = round(seconds)
    index = next(index for index, (_, size) in enumerate(_UNITS) if whole >= size)
    (unit, size), (lesser, part) = _UNITS[index : index + 2]
    return f"{whole // size}{unit}" + (f"{rest:02}{lesser}" if (rest := whole % size // part) else "")


def roughly(seconds: float) -> str:
    """A duration for an estimate, which must not look exact."""
    step = 5 if seconds < 60 else 60 if seconds < 7200 else 600
    rounded = max(1, math.ceil(seconds / step)) * step
    return age(rounded) if rounded < 60 else duration(rounded)
