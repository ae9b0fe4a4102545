"""The account of a case under any method, from what the method's own trial finds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pcd_reference import exact_cosmos

from ..core.case import Case
from ..core.target import METHODS, Target
from ..core.vectors import norm, relative_error
from ..methods.cosmos.cases import CosmosCase
from ._replies import NoReply, Reply, ask


def account_of_case(case: Case, method: str) -> list[Reply]:
    """The referee's answer to the last call of a case, and then each built-in target's.

    The referee's has a note where there is none, or where the case is undecidable.
    """
    kind = next(iter(METHODS[method].trials))
    targets = {x.name: x for some in METHODS[method].targets().values() for x in some}
    with np.errstate(all="ignore"):
        replies = list(_replies(case, [x for x in targets.values() if x.kind == kind]))
        return [_exact(case, kind, method), *replies]


def _trial(target: Target, case: Case) -> Any:
    trial = ask(target, case, METHODS[target.method].trials[target.kind])
    if trial.stopped:
        raise NoReply(f"not run: {trial.stopped}")
    return trial


def _replies(case: Case, targets: list[Target]) -> Iterator[Reply]:
    for target in targets:
        try:
            trial = _trial(target, case)
        except NoReply as reason:
            yield Reply(target.name, note=str(reason))
            continue
        if isinstance(case, CosmosCase):
            yield Reply(
                target.name, direction=trial.got.gradient.value, value=trial.got.value.value
            )
        elif (output := trial.outputs().get(case.steps - 1)) is None:
            yield Reply(target.name, note="not judged on this step")
        else:
            error = relative_error(output.value, output.exact, norm(output.exact) or 1.0)
            yield Reply(
                target.name, output.status, False, error, output.verdict.cause, output.value
            )


def _exact(case: Case, kind: str, method: str) -> Reply:
    if isinstance(case, CosmosCase):
        exact = exact_cosmos(case.values, case.weights, case.lambda_)
        status = "finite" if np.isfinite(exact.value) else "non_finite"
        return Reply("exact", status, direction=np.ravel(exact.gradient), value=exact.value)
    # A trial gives the referee's answer beside any target's, so one that returns g₁ will do.
    stand_in = Target(kind, lambda **_: lambda rows: rows[0], "exact", method=method)
    try:
        output = _trial(stand_in, case).outputs()[case.steps - 1]
    except (NoReply, KeyError) as reason:
        cause = str(reason) if isinstance(reason, NoReply) else "not judged on this step"
        return Reply("exact", "undefined", note=cause)
    finite = np.isfinite(output.exact).all()
    status = ("optimal" if output.exact.any() else "zero_direction") if finite else "non_finite"
    doubt = output.verdict.cause if output.verdict.outcome == "undecidable" else ""
    return Reply("exact", status, note=doubt, direction=output.exact)
