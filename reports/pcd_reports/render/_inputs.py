"""A stored case as text that a person can read and retype."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pcd_reference import round_to
from pcd_testing import Call, Case, CosmosCase

_CALLS, _ROWS, _COLUMNS = 3, 12, 8
_BEFORE = {"reset": ", after reset()", "restore": ", after a round trip through state_dict"}


def input_text(case: Case | None, step: int, index: int) -> str:
    """A few calls, the one at `step` among them. What is left out of a large case is said."""
    if case is None:
        return f"Case {index} of the run, too large for the run record to hold."
    if isinstance(case, CosmosCase):
        weights = "the default" if case.weights is None else _vector(case.weights, case.dtype)
        return (
            f"{case.dtype}, shape {case.values.shape}, λ = {case.lambda_!r}\n"
            f"values  = {_vector(case.values, case.dtype)}\nweights = {weights}"
        )
    last = min(max(step, _CALLS - 1), len(case.calls) - 1)
    first = max(last + 1 - _CALLS, 0)
    lines = []
    if case.state is not None:
        count, mantissa, exponent = case.state
        averages = [f"{a!r}·2^{b}" for a, b in zip(mantissa, exponent, strict=True)]
        lines.append(f"from the state t = {count}, v = {_row(averages[:_COLUMNS], len(averages))}")
    if first:
        lines.append(f"… the first {first} of {len(case.calls)} calls are in report.json")
    for i in range(first, last + 1):
        mark = ", the one in question" if i == step else ""
        heading = f"call {i + 1} of {len(case.calls)}{mark}: " if len(case.calls) > 1 else ""
        lines += [heading + _settings(case.calls[i]), *_matrix(case.calls[i])]
    return "\n".join(lines)


def row_name(index: int) -> str:
    """g₁ for row 0, and so on."""
    return "g" + str(index + 1).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))


def _settings(call: Call) -> str:
    problem = call.problem
    taus = set(problem.tau.tolist())
    tau = "" if not taus else repr(min(taus)) if len(taus) == 1 else _vector(problem.tau, "float64")
    m, n = problem.rows.shape
    parts = [f"{m}×{n} {problem.dtype}", tau and f"τ = {tau}", f"β = {call.beta}, ε = {call.eps}"]
    return ", ".join(filter(None, parts)) + _BEFORE.get(call.before, "")


def _matrix(call: Call) -> list[str]:
    rows, dtype = call.problem.rows, call.problem.dtype
    lines = [f"{row_name(i)} = {_vector(row, dtype)}" for i, row in enumerate(rows[:_ROWS])]
    if len(rows) > _ROWS:
        lines.append(f"… {len(rows) - _ROWS:,} more rows")
    return lines


def _vector(values: NDArray[np.float64], dtype: str) -> str:
    shown = values.ravel()[:_COLUMNS].tolist()
    return _row((_shortest(value, dtype) for value in shown), values.size)


def _row(entries: Iterable[str], size: int) -> str:
    more = f", … {size - _COLUMNS:,} more" if size > _COLUMNS else ""
    return f"[{', '.join(entries)}{more}]"


def _shortest(value: float, dtype: str) -> str:
    """The fewest digits that round back to the value in its dtype."""
    if dtype != "float64":
        candidates = [float(f"{value:.{digits}g}") for digits in range(1, 10)]
        exact = np.flatnonzero(round_to(candidates, dtype) == value)
        value = candidates[exact[0]] if len(exact) else value
    return repr(value).removesuffix(".0")
