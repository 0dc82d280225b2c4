"""Student's t distribution, for whole degrees of freedom."""

import math
from functools import cache
from typing import Final

MOST_DEGREES: Final = 100
"""More would narrow an interval by hardly anything."""


@cache
def critical_t(degrees: int, risk: float) -> float:
    """The value that |t| exceeds with the chance `risk`."""
    low, high = 0.0, math.pi / 2
    degrees = min(degrees, MOST_DEGREES)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, degrees) < 1 - risk else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


def _within(angle: float, degrees: int) -> float:
    """The chance that |t| is below √degrees × tan(angle), by the finite series in powers of the cosine."""
    is_odd, cosine = degrees % 2, math.cos(angle)
    total, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if is_odd else total
