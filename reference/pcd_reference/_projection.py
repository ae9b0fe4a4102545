"""Projection onto a polyhedron in integers: a search, and a proof that does not trust it.

Given the Gramian of integer vectors aᵢ, find the d nearest to Σ start[i] · aᵢ such that
aⱼ·d ≥ bounds[j] for each j in `bounds`. `start` is zero on the constrained rows.
"""

from contextlib import suppress
from operator import mul
from typing import NamedTuple

from flint import fmpz

from ._guess import guess

_MANY = 8  # With this many constraints, a guess and FLINT's integers repay their overhead.


class Projection(NamedTuple):
    """d = Σ weights[i] · aᵢ / denominator, or Farkas multipliers if the denominator is 0."""

    weights: list[int]
    denominator: int


class ProofError(ArithmeticError):
    """The referee's own answer failed its proof, which is a bug in the referee."""


def project(gram: list[list[int]], start: list[int], bounds: dict[int, int]) -> Projection:
    """The projection, or a certificate that the polyhedron is empty. Proved either way."""
    slacks = {j: sum(map(mul, gram[j], start)) - bound for j, bound in bounds.items()}
    if min(slacks.values(), default=0) >= 0:
        return Projection(start, 1)  # The start meets every constraint, which is its proof.
    if len(bounds) >= _MANY and (guessed := guess(gram, slacks)):
        with suppress(ProofError):
            return _proved(gram, start, bounds, *guessed)
    return _proved(gram, start, bounds, *search(gram, slacks))


def _proved(
    gram: list[list[int]],
    start: list[int],
    bounds: dict[int, int],
    multipliers: dict[int, int],
    denominator: int,
) -> Projection:
    weights = [weight * denominator for weight in start]
    for j, multiplier in multipliers.items():
        weights[j] = multiplier
    claim = Projection(weights, denominator)
    prove(gram, start, bounds, claim)
    return claim


def prove(
    gram: list[list[int]], start: list[int], bounds: dict[int, int], claim: Projection
) -> None:
    """Raise `ProofError` unless the claim meets the KKT conditions or Farkas's."""
    weights, denominator = claim
    if denominator < 0 or len(weights) != len(gram):
        raise ProofError("the claim is malformed")
    for i, weight in enumerate(weights):
        if i not in bounds:
            if weight != start[i] * denominator:
                raise ProofError(f"row {i} is no constraint, yet its weight moved")
            continue
        slack = sum(map(mul, gram[i], weights)) - bounds[i] * denominator
        if weight < 0:
            raise ProofError(f"multiplier {i} is negative")
        if slack < 0:
            raise ProofError(f"constraint {i} is violated")
        if weight and slack:
            raise ProofError(f"constraint {i} has both slack and a multiplier")
    # With a zero denominator the loop has shown ‖Σ yⱼaⱼ‖² = Σ yⱼ · slackⱼ = 0.
    if not denominator and sum(weights[j] * bound for j, bound in bounds.items()) <= 0:
        raise ProofError("the certificate demands nothing")


def search(gram: list[list[int]], slacks: dict[int, int]) -> tuple[dict[int, int], int]:
    """Raise one violated constraint's multiplier at a time, by principal pivots on a tableau.

    Row i of the tableau, over `denominator`, gives the multiplier of constraint i if that is
    active and its slack if not: the last column is the value, and column j is its rate of change
    with the complementary variable of j.

    No active set recurs, however degenerate the problem: each constraint that enters strictly
    lengthens the move from the start, and until it enters the active set only shrinks.
    """
    index = list(slacks)
    table = [[*map(gram[i].__getitem__, index), slack] for i, slack in slacks.items()]
    sizes = [gram[i][i].bit_length() for i in index]
    if len(index) >= _MANY:
        table = [list(map(fmpz, row)) for row in table]
    denominator = 1
    active: set[int] = set()

    while violations := [
        (2 * row[-1].bit_length() - sizes[i], i) for i, row in enumerate(table) if row[-1] < 0
    ]:
        entering = max(violations)[1]
        while entering not in active:
            blocking = _first_to_vanish(table, active, entering)
            if blocking is None:
                ray = {index[i]: int(table[i][entering]) for i in active}
                return ray | {index[entering]: int(denominator)}, 0
            denominator = _pivot(table, blocking, denominator)
            active ^= {blocking}

    return {index[i]: int(table[i][-1]) for i in active}, int(denominator)


def _first_to_vanish(table: list[list[int]], active: set[int], entering: int) -> int | None:
    """As the entering multiplier grows, whose row reaches zero first: its own or an active one."""
    first, value, rate = None, 1, 0
    if table[entering][entering]:
        first, value, rate = entering, -table[entering][-1], table[entering][entering]
    for i in active:
        row = table[i]
        if row[entering] < 0 and row[-1] * rate < value * -row[entering]:
            first, value, rate = i, row[-1], -row[entering]
    return first


def _pivot(table: list[list[int]], r: int, denominator: int) -> int:
    """Swap the multiplier and the slack of constraint r, and return the new denominator.

    Every entry is a minor of the first tableau, so the division is exact (Bareiss, 1968).
    """
    pivot_row = table[r]
    pivot = pivot_row[r]
    rest = [*range(r), *range(r + 1, len(pivot_row))]
    for i, row in enumerate(table):
        if i != r:
            factor = row[r]
            table[i] = new = [(row[j] * pivot - factor * pivot_row[j]) // denominator for j in rest]
            new.insert(r, factor)
    table[r] = [-y for y in pivot_row]
    table[r][r] = denominator
    return pivot
