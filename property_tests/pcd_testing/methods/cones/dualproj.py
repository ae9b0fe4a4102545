"""DualProj: the projection of the mean row on K (Lopez-Paz and Ranzato, 2017)."""

from pcd_reference import cvxpy_dualproj, exact_dualproj

from ...core.registry import check
from ...core.verdict import Verdict
from .checks import add_method, from_projection, judge_gaps, roles
from .expectation import Definition
from .trial import ConeTrial

add_method("DualProj", Definition(exact_dualproj, cvxpy_dualproj))


@check("dualproj-optimality", *roles("dualproj"), core=True)
def optimality(trial: ConeTrial) -> Verdict | None:
    """The output is the mean row plus positive multiples of rows, and is at right angles to that
    move. The right angle holds in a flat cone too."""
    cause = "not a projection of the mean row"
    return judge_gaps(trial, from_projection, lambda rows: (rows / len(rows)).sum(axis=0), cause)
