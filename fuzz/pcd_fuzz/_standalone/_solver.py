"""Test bodies for a solver."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from pcd_testing import CHECKS, Target, Verdict
from pcd_testing._checks._solver import SolverTrial
from pcd_testing._expectation import INFEASIBLE, OPTIMAL, QPExpectation
from pcd_testing._json import Array
from pcd_testing._truth import Truth

from ._expected import within_pass_mark
from ._source import Lines, limit, literal, ndarray

_SLACKS = [
    "norms = np.array([math.hypot(*row) for row in rows])",
    "units = rows / np.where(norms > 0, norms, 1.0)[:, None]",
    "pushes, slacks = (weights * norms)[1:], units[1:] @ (weights @ rows) - tau * norms[1:]",
    "size = max([norms[0] + abs(pushes).sum(), *(tau * norms[1:])])",
]
_RESIDUALS = {
    "kkt-stationarity": "abs(weights[0] - 1) * norms[0]",
    "kkt-primal": "-slacks.min()",
    "kkt-dual": "-pushes.min()",
    "kkt-complementarity": "np.minimum(pushes, slacks).max()",
}


class _Question(NamedTuple):
    """One call of the solver. Those that a check derives have the direction of `expected`."""

    gramian: Array
    tau: Array
    rows: Array
    expected: QPExpectation
    got: Array
    terms: float


def _call(gramian: Array, tau: Array) -> Lines:
    return [
        f"gramian = {ndarray(gramian, gramian.dtype.name)}",
        f"tau = {ndarray(tau)}",
        "result = target(gramian, tau)",
    ]


def _questions(target: Target, verdict: Verdict) -> list[_Question]:
    """What the check asks the solver, the failing call and the derived ones first."""
    assert verdict.case is not None
    programs = Truth(verdict.case).programs
    asked: list[_Question] = []
    solve, repeats = SolverTrial.solve, SolverTrial.repeats
    steps = iter(programs)

    def noting_call(trial: SolverTrial, gramian: Array, tau: Array) -> Any:
        expected = programs[next(steps, max(programs))][1]
        rows = expected.problem.rows
        asked.append(_Question(gramian.copy(), tau.copy(), rows, expected, expected.exact, 0.0))
        return solve(trial, gramian, tau)

    def noting_rows(trial: SolverTrial, result: Any, rows: Array, cause: str) -> Verdict:
        outcome = repeats(trial, result, rows, cause)
        got = outcome.got if outcome.failed else asked[-1].got
        asked[-1] = asked[-1]._replace(rows=rows, got=got, terms=trial.terms(trial.last))
        return outcome

    with mock.patch.multiple(SolverTrial, solve=noting_call, repeats=noting_rows):
        CHECKS[verdict.check](target, verdict.case)
    if verdict.outcome == "error":
        return asked[-1:]
    trial = SolverTrial(target, Truth(verdict.case))
    own = {
        i: one._replace(got=trial.directions[i], terms=trial.terms(i))
        for i, one in zip(programs, asked, strict=False)
    }
    return [*(own[i] for i in own if i == verdict.step), *asked[len(own) :], *own.values()]


def _on_claim(verdict: Verdict, question: _Question) -> Iterator[Lines]:
    """What only this check asserts."""
    check, expected, m = verdict.check, question.expected, len(question.rows)
    if check == "input-untouched":
        yield [
            f"assert gramian.tolist() == {literal(question.gramian)}",
            f"assert tau.tolist() == {literal(question.tau)}",
        ]
    if check == "status":
        yield ["assert result.status == ('optimal' if result.feasible else 'infeasible')"]
    if check == "certificate":
        terms = [
            "if not getattr(result, 'feasible', True):",
            f"    rows = {ndarray(question.rows[1:])}".replace("\n", "\n    "),
            f"    y = np.array(result.certificate, float)[-{m - 1}:]",
            "    terms = y * [math.hypot(*row) for row in rows]",
        ]
        size = f"{limit(verdict.tolerance)} * abs(terms).sum()"
        if "negative" in verdict.cause:
            yield [*terms, f"    assert -terms.min() <= {size}, y"]
        elif "cancellation" in verdict.cause:
            yield [*terms, f"    assert terms.any() and math.hypot(*(y @ rows)) <= {size}, y"]
        else:
            demand = "terms / abs(terms).max() @ (tau * [math.hypot(*row) for row in rows])"
            yield [*terms, f"    assert {demand} > 0, y"]
    weights = [*_weights(m), f"rows = {ndarray(question.rows)}", *_SLACKS]
    if check in _RESIDUALS:
        yield [
            *weights,
            "if getattr(result, 'feasible', result is not None):",
            f"    assert {_RESIDUALS[check]} <= {limit(verdict.tolerance)} * size, weights",
        ]
    if check == "active-set":
        room = verdict.tolerance * expected.scale * max(question.terms, 1.0)
        yield [
            *weights,
            f"active = np.array(result.active)[-{m - 1}:]",
            f"assert np.where(active, slacks, pushes).max() <= {limit(room)}, active",
        ]


def _weights(m: int, member: str = "") -> Lines:
    return [
        f"weights = getattr(result, 'weights', result){member}",
        f"weights = np.array({[1.0] + [0.0] * (m - 1)} if weights is None else weights, float)",
        f"assert weights.shape == ({m},)",
    ]


def _on_answer(question: _Question, member: str) -> Iterator[Lines]:
    """What the verdict table asks of any answer."""
    expected, m = question.expected, len(question.rows)
    weights, fallback = _weights(m, member), [1.0] + [0.0] * (m - 1)
    feasible = f"result.feasible{member}" if member else "getattr(result, 'feasible', None)"
    if expected.allowed == (INFEASIBLE,):
        yield [*weights, f"assert not {feasible} and weights.tolist() == {fallback}, weights"]
        return
    direction = f"direction = (weights @ {ndarray(question.rows)}).tolist()"
    for lines in within_pass_mark(expected, question.got, question.terms):
        yield [*weights, direction, *lines]
    if expected.allowed == (OPTIMAL,):
        yield [f"assert result is not None and {feasible.replace('None', 'True')}"]
    yield [*weights, "assert np.isfinite(weights).all(), weights"]
    yield [*weights, f"assert {feasible.replace('None', 'True')} or weights.tolist() == {fallback}"]


def plain_calls(target: Target, verdict: Verdict) -> Lines:
    """The case's calls and no more, written without running them."""
    assert verdict.case is not None
    programs = Truth(verdict.case).programs.values()
    return [line for gramian, one in programs for line in _call(gramian, one.problem.tau)]


def bodies(target: Target, verdict: Verdict) -> Iterator[Lines]:
    """Tests that any correct solver passes, those likeliest to show this failure first."""
    for i, question in enumerate(_questions(target, verdict)):
        call = _call(question.gramian, question.tau)
        if verdict.outcome == "error":
            yield [*call, *_weights(np.shape(question.gramian)[-1])]
            continue
        if i == 0:
            yield from (call + lines for lines in _on_claim(verdict, question))
        for member in ("[-1]", "[-2]") if question.gramian.ndim > 2 else ("",):
            yield from (call + lines for lines in _on_answer(question, member))
