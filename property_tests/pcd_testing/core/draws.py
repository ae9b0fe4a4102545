"""Draws that the families of every method share.

A family uses only `uniform`, `randint` and `choice`, with the simplest draw first in each, so that
Hypothesis can stand in for the generator and shrink what comes of it.
"""

from random import Random


def chance(rng: Random, one_in: int) -> bool:
    """True once in so many draws."""
    return rng.randint(1, one_in) == one_in


def decades(rng: Random, low: float, high: float) -> float:
    """A number from 10^low to 10^high, uniform in its logarithm."""
    return float(10.0 ** rng.uniform(low, high))
