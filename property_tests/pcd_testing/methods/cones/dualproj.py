"""DualProj: the projection of the mean row on K (Lopez-Paz and Ranzato, 2017)."""

from pcd_reference import cvxpy_dualproj, exact_dualproj

from ...core.registry import check
from ...core.target import register
from ...core.verdict import Verdict, worst
from .checks import add_checks, from_projection
from .expectation import Definition
from .trial import ConeTrial, cone_method, roles


class DualProjTrial(ConeTrial):
    definition = Definition(exact_dualproj, cvxpy_dualproj)


register(cone_method("DualProj", DualProjTrial))
add_checks("dualproj")


@check("dualproj-optimality", *roles("dualproj"), core=True)
def optimality(trial: ConeTrial) -> Verdict | None:
    """The output is the mean row plus positive multiples of rows, and is at right angles to that
    move. The right angle holds in a flat cone too."""
    verdicts = []
    for i in trial.solved:
        got, expected = trial.seen[i].got, trial.expected[i]
        mean = (expected.problem.rows / len(expected.norms)).sum(axis=0)
        values = {"gap": from_projection, "mean": mean, "witness": expected.witness}
        gap = got.map("$gap($it, $mean, $witness)", **values)
        cause = "not a projection of the mean row"
        verdicts.append(expected.within("gap", cause, i, gap=gap, got=got, expected=expected.exact))
    return worst(verdicts)
