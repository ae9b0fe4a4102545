"""The one plain sentence that an explanation opens with."""

import math

import numpy as np

from pcd_reports.render._text import listed
from pcd_testing import margin_limits

from ._exact import Exact
from ._question import Question
from ._ruling import Ruling, resolution
from ._vectors import length, unit_rows


def sentence(question: Question, exact: Exact, ruling: Ruling) -> str:
    """Say what the step does and why."""
    names = question.names
    if not names:
        return "The step is zero, because there are no objectives."
    primary = names[0]
    if ruling.status == "non_finite":
        return _non_finite(question)
    if ruling.status == "zero_primary":
        return f"The step is zero, because the gradient of the primary, {primary}, is zero."
    if "infeasible" in ruling.allowed:
        return _conflict(question, exact, ruling)
    binding = listed([names[j] for j in np.flatnonzero(exact.active)])
    if ruling.undecidable:
        return (
            f"This step can't be decided {_precision(question)}: serving {binding or 'the rest'} "
            f"leaves {exact.length:.2g} of the gradient of {primary}, which cannot be told from "
            f"zero, and {_more_digits(question)} would settle it."
        )
    if ruling.status == "zero_direction":
        return (
            f"The step is zero, because nothing of the gradient of {primary} is left once the part "
            f"that works against {binding} is taken out; a tau above 0 would move again."
        )
    if len(names) == 1:
        return f"The step follows {primary}, which is the only objective."
    if not binding:
        return f"The step follows {primary} unchanged, as that already serves every secondary."
    if not (exact.norms[0] and ruling.direction.any()):
        return f"Every secondary can be served, and the step is set by {binding} alone."
    (a, b), _ = unit_rows(np.stack([question.call.problem.rows[0], ruling.direction]))
    degrees = math.degrees(2 * math.atan2(length(a - b), length(a + b)))
    turn = f"{degrees:.3g} degrees" if degrees >= 0.01 else "less than 0.01 degrees"
    cost = f", so it works against {primary}" if degrees >= 90.05 else ""
    return (
        f"Every secondary can be served: the step turns {turn} from {primary} "
        f"to serve {binding}{cost}."
    )


def _non_finite(question: Question) -> str:
    rows = question.call.problem.rows
    spoilt = np.flatnonzero(~np.isfinite(rows).all(axis=1))
    column = int(np.argmin(np.isfinite(rows[spoilt[0]])))
    who = listed([question.names[i] for i in spoilt])
    plain = question.recording.kind in ("jacobian", "qp")
    where = f" (first {rows[spoilt[0], column]} in column {column + 1:,})" if plain else ""
    subject = f"gradient of {who} is" if len(spoilt) == 1 else f"gradients of {who} are"
    return (
        f"The {subject} not finite{where}, so the output is all nan and the moving average "
        "is left as it was."
    )


def _conflict(question: Question, exact: Exact, ruling: Ruling) -> str:
    dtype, primary = resolution(question)[0], question.names[0]
    who = listed([question.names[j] for j in ruling.opposed])
    pair = len(ruling.opposed) == 2
    cause = "are opposite" if pair else "cancel out"
    if exact.margin and exact.status != "infeasible":
        cause += f" up to {dtype} rounding"
    if not ruling.undecidable:
        return (
            f"{who} can't {'both' if pair else 'all'} be served, because their gradients {cause}, "
            f"so the step follows {primary} alone."
        )
    if exact.margin <= margin_limits(*resolution(question))[0]:
        cause += " but ask for too little to tell from rounding"
        remedy = f"{_more_digits(question)} would settle it"
    else:
        angle = 2 * math.asin(min(exact.margin, 1.0))
        cause = (
            f"are {angle:.2g} rad from opposite" if pair else f"cancel to within {exact.margin:.2g}"
        )
        remedy = f"{_remedy(question, exact.margin)} would settle it"
    return (
        f"This step can't be decided {_precision(question)}: the gradients of {who} {cause}, so it "
        f"is right either to serve them or to follow {primary} alone, and {remedy}."
    )


def _precision(question: Question) -> str:
    dtype, gramian = resolution(question)
    return f"from a {dtype} Gramian" if gramian else f"in {dtype}"


def _more_digits(question: Question) -> str:
    dtype, gramian = resolution(question)
    if dtype != "float64":
        return "a finer dtype or a larger tau"
    return "the Jacobian itself or a larger tau" if gramian else "a larger tau"


def _remedy(question: Question, margin: float) -> str:
    gramian = resolution(question)[1]
    for dtype in ("float32", "float64"):
        if margin_limits(dtype, gramian)[1] <= margin:
            return f"computing the {'Gramian' if gramian else 'gradients'} in {dtype}"
    return "only dropping or merging one of them"
