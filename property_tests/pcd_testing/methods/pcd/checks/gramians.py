"""What our own solver and weighting promise about the matrix that they are given."""

from typing import Any

import numpy as np

from ....core.refusals import all_refused
from ....core.registry import check
from ....core.script import Interpreter
from ....core.trial import Trial
from ....core.vectors import Array
from ....core.verdict import Verdict, require, worst

_CALLS = {
    "solver": "weights = target({}, tau).weights",
    "weighting": "weights = target(tau=tau, beta=0.9, eps=0.0)(torch.from_numpy({}))",
}
_TRY = "try:\n    {}\n    refused = False\nexcept ValueError:\n    refused = True"


def _with_eigenvalue(m: int, least: float) -> Array:
    """Cosines that are all alike, and have this least eigenvalue."""
    return np.where(np.eye(m), 1.0, (least - 1) / (m - 1))


@check("bad-gramian", "solver", "weighting")
def bad_gramian(trial: Trial) -> Verdict | None:
    """`pcd.solve_qp` and `pcd.PCDWeighting` raise ValueError for a matrix that is not square,
    symmetric and positive semi-definite, or a τ that does not fit it. They allow for rounding, read
    a view rightly, and give nan for nan. Other targets are not held to this."""
    m = trial.case.objectives
    if not trial.target.strict or trial.case.steps > 1 or not 3 <= m <= 6:
        return None

    def call(matrix: Array, view: str = "matrix", tau: Any = 0.5) -> Interpreter:
        code = "matrix, tau = $matrix, $tau\n" + _TRY.format(_CALLS[trial.target.kind].format(view))
        (interpreter := Interpreter(trial.target)).do(code, matrix=matrix, tau=tau)
        return interpreter

    good = _with_eigenvalue(m, 0.5)
    bad = {
        "a negative eigenvalue": call(_with_eigenvalue(m, -0.02)),
        "an asymmetric matrix": call(good + np.eye(m, k=1) / 50),
        "one column too many": call(np.eye(m, m + 1)),
        "a τ that is too long": call(good, tau=np.full(m + 1, 0.5)),
    }
    refused = {label: one.read("refused") for label, one in bad.items()}
    # No cosine of this is further than 0.002 from those of a Gramian.
    rounded = call(_with_eigenvalue(m, -0.003)).read("refused")
    # Read as if it were contiguous, this memory holds another Gramian.
    memory = np.tile((good + np.diag(np.arange(m))).ravel(), (m, 1))
    memory[:, :m] = good
    plain = call(good).read("to_array(weights)")
    padded = call(memory, "matrix[:, : len(matrix)]").read("to_array(weights)")
    spoilt = call(good * np.nan).read("to_array(weights)")
    return worst(
        [
            all_refused(refused, "what is no Gramian is accepted"),
            require("not got", "a rounded Gramian is refused", got=rounded, expected=False),
            require("equal(got, expected)", "a view is misread", got=padded, expected=plain),
            require("np.isnan(got).all()", "not all nan", got=spoilt, expected=np.nan),
        ]
    )
