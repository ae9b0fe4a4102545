"""Assertions on a `direction`, which hold for every implementation that meets the contract."""

import math
from collections.abc import Iterator

from pcd_testing._expectation import OPTIMAL, Expectation
from pcd_testing._json import Array

from ._source import Lines, limit, literal


def near(expected: Array, tolerance: float) -> Lines:
    """The direction is within this distance of the expected one."""
    return [
        f"expected = {literal(expected)}",
        f"assert math.dist(direction, expected) <= {limit(tolerance)}, (direction, expected)",
    ]


def within_pass_mark(expected: Expectation, got: Array, terms: float) -> Iterator[Lines]:
    """The direction is the exact one to the pass mark, if the problem has to be solved."""
    if expected.allowed == (OPTIMAL,):
        mark = expected.mark(math.inf, terms)
        if not expected.resolved:
            # Secondaries that cancel and demand nothing excuse more, but not what was seen.
            error = expected.error(got, expected.exact)
            mark = max(mark, 0.99 * error) if error < math.inf else max(mark, 2.0)
        yield near(expected.exact, mark * expected.scale)
