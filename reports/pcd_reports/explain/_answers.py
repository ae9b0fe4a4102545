"""What each solver, ours and the peers', makes of the step."""

import multiprocessing
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pcd_reference import Answer, NoAnswer, Problem, solve_by_enumeration, solve_with_cvxpy
from pcd_reports.render import one_line
from pcd_testing import Call, Target, TargetError, built_in
from pcd_testing.core.vectors import to_tensor
from pcd_testing.core.watchdog import TargetRaised
from pcd_testing.methods.pcd.driver import Driver
from pcd_testing.methods.pcd.referee import rounded_gramian, solver_dtype

from ._exact import Exact
from ._question import Floats, Question, Stretch
from ._vectors import length

QP_SOLVERS = ("pcd.solve_qp", "enumeration", "cvxpy", "daqp", "quadprog")
NOT_INSTALLED = "not run: install pcd-harness[peers]"
_TIMEOUT = 5.0
_WORKING_SETS = 20_000
_MOST_ROWS_FOR_CVXPY = 100
_MOST_STEPS_FOR_PEERS = 2000


@dataclass(frozen=True)
class Reply:
    """A solver's answer, or in `note` why there is none. torchjd names no status."""

    name: str
    status: str | None = None
    direction: Floats | None = None
    note: str = ""


class _NoReply(Exception):
    """The solver was not asked, or did not answer."""


def solver_names(question: Question) -> list[str]:
    """Return the solvers that can take the question, ours first."""
    kind = "PCDWeighting" if question.from_gramian else "PCD"
    return [*QP_SOLVERS] if question.bare_qp else [f"pcd.{kind}", f"torchjd.{kind}", *QP_SOLVERS]


def ask(name: str, question: Question, exact: Exact, short_qp: Problem) -> Reply:
    """Return one solver's reply. `short_qp` is the QP to solve, with its rows compacted."""
    try:
        if name not in QP_SOLVERS:
            return _aggregate(name, question)
        return _solve(name, question, exact, short_qp)
    except TargetError:
        note = NOT_INSTALLED
    except _NoReply as reason:
        note = str(reason)
    except NoAnswer as reason:
        note = f"gave up: {reason}"
    except TargetRaised as error:
        note = raised(error.__cause__)
    return Reply(name, note=note)


def statuses_so_far(question: Question, last: str) -> list[str]:
    """Return the status of every step up to the one in question, as our aggregator gives it."""
    if question.recorded or question.bare_qp:
        return [*question.recorded[:-1], last]
    if len(question.stretches) == len(question.stretches[0].case.calls) == 1:
        return [last]
    target = built_in(solver_names(question)[0])[0]
    runs = [_run(target, question, stretch) for stretch in question.stretches]
    statuses = []
    for run, stretch in zip(runs, question.stretches, strict=True):
        statuses += [str(seen.status) for seen in run.seen]
        statuses += ["not run"] * (len(stretch.case.calls) - len(run.seen))
    return [*statuses[:-1], last]


def _run(target: Target, question: Question, stretch: Stretch) -> Driver:
    driver = Driver(target)
    if question.from_gramian:  # The file's own Gramians, not those of the rows that stand for them.
        own = [to_tensor(one, question.recording.resolution, "cpu") for one in stretch.gramians]
        driver = Driver(target, call=lambda i: f"output = instance($own[{i}])", own=own)
    return driver.run(stretch.case.calls, stretch.case.state)


def _aggregate(name: str, question: Question) -> Reply:
    stretch = question.stretches[-1]
    if not name.startswith("pcd.") and len(stretch.case.calls) > _MOST_STEPS_FOR_PEERS:
        raise _NoReply(f"not run: more than {_MOST_STEPS_FOR_PEERS} steps")
    run = _run(built_in(name)[0], question, stretch)
    if run.stopped:
        raise _NoReply("not run: " + run.stopped.replace("the target", "it"))
    seen = run.seen[-1]
    status = seen.status
    notes = [] if status else [_looks_like(seen.direction, question.call)]
    if question.recording.kind == "training" and question.recording.resolution != "float64":
        notes.append("run in float64")
    return Reply(name, status, seen.direction, ", ".join(filter(None, notes)))


def _looks_like(direction: Floats, call: Call) -> str:
    if not np.isfinite(direction).all():
        return "returned nan or inf"
    if not direction.any():
        return "returned zeros"
    return "returned the primary" if np.array_equal(direction, call.problem.rows[0]) else ""


def _solve(name: str, question: Question, exact: Exact, short: Problem) -> Reply:
    if exact.status in ("non_finite", "zero_primary"):
        raise _NoReply("not run: this step solves no QP")
    rows = exact.problem.rows
    if name in ("enumeration", "cvxpy"):
        answer = _reference(name, short)
        weights, feasible = answer.weights, answer.feasible
        direction = answer.direction if short.rows.shape == rows.shape else weights @ rows
    else:
        gramian = _gramian(question, short)
        solve = partial(_weights, built_in(name)[0].load(), gramian, short.tau.copy())
        weights, feasible = solve() if name.startswith("pcd.") else _in_a_child(solve)
        direction = weights @ rows
    if not feasible:
        return Reply(name, "infeasible", question.call.problem.rows[0])
    if not question.bare_qp:
        # What is left of a direction that should be zero is rounding, and is not stretched.
        size = length(rows[0]) if exact.status == "zero_direction" else length(direction)
        direction = direction / (size or 1.0) * exact.norms[0]
    return Reply(name, "optimal", direction)


def _reference(name: str, problem: Problem) -> Answer:
    if name == "enumeration":
        return solve_by_enumeration(problem, _WORKING_SETS * 20 // max(len(problem.rows), 20))
    if len(problem.rows) > _MOST_ROWS_FOR_CVXPY:
        raise _NoReply(f"not run: more than {_MOST_ROWS_FOR_CVXPY} rows")
    return solve_with_cvxpy(problem)


def _gramian(question: Question, problem: Problem) -> Any:
    dtype = solver_dtype(question.recording.resolution) if question.bare_qp else "float64"
    if question.bare_qp and question.from_gramian:
        return question.stretches[-1].gramians[-1].astype(dtype)
    gramian = rounded_gramian(problem, dtype)
    if gramian is None:
        raise _NoReply(f"not run: {dtype} cannot hold the Gramian")
    return gramian.astype(dtype)


def _weights(solver: Callable[..., Any], gramian: Floats, tau: Floats) -> tuple[Floats, bool]:
    try:
        solution = solver(gramian, tau)
    except Exception as error:  # Whatever a solver raises is its answer.
        raise _NoReply(raised(error)) from None
    return np.asarray(solution.weights), bool(solution.feasible)


def _in_a_child(solve: Callable[[], tuple[Floats, bool]]) -> tuple[Floats, bool]:
    """A compiled solver that loops cannot be interrupted. A fork need not import torch again."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise _NoReply("not run: it could hang, and this system cannot fork")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            return pool.apply_async(solve).get(_TIMEOUT)
        except multiprocessing.TimeoutError:
            raise _NoReply(f"hung or crashed: no answer in {_TIMEOUT:g} s") from None


def raised(error: BaseException | None) -> str:
    """Return the note for a solver that raised."""
    return one_line(f"raised {type(error).__name__}: {error}", 100)
