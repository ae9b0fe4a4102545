"""MGDA: the shortest vector in the rows' convex hull (Désidéri, 2012)."""

from pcd_reference import cvxpy_mgda, exact_mgda

from ...core.registry import check
from ...core.vectors import Array, distance, norm, unit
from ...core.verdict import Verdict
from .checks import add_method, judge_gaps, roles
from .expectation import Definition
from .trial import ConeTrial

# The answer d is also the shortest vector with gᵢ·d ≥ ‖d‖², which is a QP like the others.
_DEFINITION = Definition(exact_mgda, cvxpy_mgda, lambda length, norms: length / norms * length)
add_method("MGDA", _DEFINITION)


def from_shortest(d: Array, rows: Array, witness: Array) -> float:
    """How far d is from meeting the conditions for the shortest vector in the hull.

    g·d ≥ ‖d‖² puts d in the ball whose diameter is g. Its distance from that ball is written so
    that nothing cancels when g is far longer. The plane through the exact answer, the `witness`,
    separates the hull from the origin.
    """
    length, along = norm(d), unit(d)
    outside = [
        (length - g @ along) * (length / (distance(d, g / 2) + norm(g) / 2)) for g in rows if length
    ]
    return max(0.0, norm(witness) - float(d @ unit(witness)), *outside)


@check("mgda-optimality", *roles("mgda"), core=True)
def optimality(trial: ConeTrial) -> Verdict | None:
    """No row leads to a shorter vector, gᵢ·d ≥ ‖d‖², and d is not nearer to the origin than the
    hull is. The first holds in a flat cone too."""
    cause = "not the shortest vector in the hull"
    return judge_gaps(trial, from_shortest, lambda rows: rows, cause)
