"""Workloads for the QP alone: single problems, batches, and the contrast with enumeration."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
import torch

import pcd
import pcd_reference
from pcd_reference import NoAnswer, Problem

from ._problems import TAU, unit_problem
from ._record import OURS, Goal
from ._workload import NotRun, OverBudget, Runner, Settings, Trial, Workload, peer

_TOLERANCE = 1e-6
"""On the largest KKT residual. It is daqp's default for a constraint."""
_WORKING_SETS = 2**14
"""What the enumeration may try on one problem outside the contrast: about half a second's worth."""
_UNBOUNDED = 1e30

Problems = list[Problem]


def single(settings: Settings) -> Iterator[Workload]:
    """One call for each problem."""
    for m in (2, 5, 20) if settings.tiny else (2, 3, 5, 10, 20, 50, 100, 200):
        count = 4 if settings.tiny else 128 if m <= 20 else 32 if m <= 50 else 8
        runners = partial(_all, m, 2 * m, 2 * m, count, 256 if settings.tiny else _WORKING_SETS)
        goal = Goal("speedup", 1.5 if m <= 10 else 1.0, "daqp")
        yield Workload("solve", f"m = {m}", runners, _TOLERANCE, m, "solve_qp", (goal,), threads=1)


def batches(settings: Settings) -> Iterator[Workload]:
    """One call of ours for all the problems, and a loop for the peers."""
    count = 8 if settings.tiny else 1000
    for m in (2, 10) if settings.tiny else (2, 3, 4, 5, 10):
        goal = Goal("speedup", 10.0 if m <= 5 else 4.0, "daqp")
        name, runners = f"{count} problems, m = {m}", partial(_batch, m, count)
        workload = Workload("batch", name, runners, _TOLERANCE, m, "batch", (goal,), threads=1)
        yield workload
    yield replace(workload, name=f"{name}, all threads", series="", goals=(), threads=None)


def contrast(settings: Settings) -> Iterator[Workload]:
    """Twenty rows, on which the enumeration may try every working set that it needs."""
    shapes = [(10, 3), (10, 5), (10, 10), (100, 5), (100, 10), (100, 20)]
    for columns, rank in shapes[::5] if settings.tiny else shapes:
        count, sets = (2, 256) if settings.tiny else (16, 2**19)
        runners = partial(_all, 20, columns, rank, count, sets)
        name, series = f"20 × {columns}, rank {rank}", f"{columns} columns"
        yield Workload("contrast", name, runners, _TOLERANCE, rank, series, threads=1, patience=3)


def _all(m: int, columns: int, rank: int, count: int, sets: int) -> list[Runner]:
    problems = [unit_problem(m, columns, rank, seed) for seed in range(count)]
    return [
        Runner(OURS, "solve_qp", partial(_ours, problems)),
        *_compiled_peers(problems, singular=rank < m),
        Runner("torchjd", "PCDWeighting", partial(_torchjd, problems)),
        Runner("cvxpy", "Clarabel, polished", partial(_cvxpy, problems)),
        Runner("enumeration", "NumPy", partial(_enumeration, problems, sets)),
    ]


def _batch(m: int, count: int) -> list[Runner]:
    problems = [unit_problem(m, 2 * m, 2 * m, seed) for seed in range(count)]

    def ours() -> Trial:
        gramians = np.stack([problem.gramian for problem in problems])
        return _as_one(_ours(problems), gramians, lambda batch: pcd.solve_qp(batch, TAU).weights)

    def looped(runner: Runner) -> Trial:
        trial = runner.prepare()
        call = trial.call
        return _as_one(trial, trial.inputs, lambda batch: [call(given) for given in batch])

    peers = _compiled_peers(problems, singular=False)
    return [
        Runner(OURS, "solve_qp", ours),
        *(Runner(one.name, f"{one.variant}, in a loop", partial(looped, one)) for one in peers),
    ]


def _as_one(trial: Trial, batch: Any, call: Callable[[Any], Any]) -> Trial:
    """A batch is as wrong as its worst answer."""
    error = trial.error
    assert error is not None
    return Trial(
        call, [batch], lambda _, got: np.max([error(i, got[i]) for i in range(len(batch))])
    )


def _compiled_peers(problems: Problems, singular: bool) -> list[Runner]:
    return [
        Runner("daqp", "dual", partial(_daqp_dual, problems)),
        Runner("daqp", "primal", partial(_daqp_primal, problems)),
        Runner("quadprog", "dual", partial(_quadprog, problems, singular, dual=True)),
        Runner("quadprog", "primal", partial(_quadprog, problems, singular, dual=False)),
    ]


def _judge(
    problems: Problems, weights: Callable[[Any], Any] = np.asarray
) -> Callable[[int, Any], float]:
    def error(index: int, answer: Any) -> float:
        return float(max(astuple(pcd_reference.kkt_residuals(problems[index], weights(answer)))))

    return error


def _ours(problems: Problems) -> Trial:
    solve, gramians = pcd.solve_qp, [np.array(problem.gramian) for problem in problems]
    return Trial(lambda gramian: solve(gramian, TAU).weights, gramians, _judge(problems))


def _dual(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """H and v of: minimise ½μᵀHμ − vᵀμ over μ ≥ 0."""
    hessian = np.array(problem.gramian[1:, 1:])
    return hessian, problem.tau * hessian.diagonal() - problem.gramian[0, 1:]


def _primal(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """A and v of: minimise ½‖x‖² over Ax ≥ v, where x = d − g₁ in the fewest coordinates."""
    hessian, violations = _dual(problem)
    values, vectors = np.linalg.eigh(hessian)
    kept = values > 1e-12 * values[-1]
    return np.ascontiguousarray(vectors[:, kept] * np.sqrt(values[kept])), violations


def _daqp_dual(problems: Problems) -> Trial:
    solve, k = peer("daqp").solve, len(problems[0].tau)
    bounds = np.zeros((0, k)), np.full(k, _UNBOUNDED), np.zeros(k), np.zeros(k, np.intc)
    inputs = [(hessian, -violations, *bounds) for hessian, violations in map(_dual, problems)]
    return Trial(lambda given: solve(*given), inputs, _judge(problems, lambda got: [1, *got[0]]))


def _daqp_primal(problems: Problems) -> Trial:
    solve, k = peer("daqp").solve, len(problems[0].tau)
    upper, sense = np.full(k, _UNBOUNDED), np.zeros(k, np.intc)
    # Without a Hessian daqp takes the identity, and factorises nothing.
    inputs = [(None, None, rows, upper, lower, sense) for rows, lower in map(_primal, problems)]
    judge = _judge(problems, lambda got: [1, *-got[3]["lam"]])
    return Trial(lambda given: solve(*given), inputs, judge)


def _quadprog(problems: Problems, singular: bool, dual: bool) -> Trial:
    solve, k = peer("quadprog").solve_qp, len(problems[0].tau)
    if singular:
        raise NotRun("it can loop forever on dependent rows")
    identity, zeros = np.eye(k), np.zeros(k)
    inputs: list[tuple[Any, ...]]
    if dual:
        inputs = [(*_dual(problem), identity, zeros) for problem in problems]
    else:
        inputs = [(identity, zeros, rows.T, low, 0, True) for rows, low in map(_primal, problems)]
    judge = _judge(problems, lambda got: [1, *got[0 if dual else 4]])
    return Trial(lambda given: solve(*given), inputs, judge)


def _torchjd(problems: Problems) -> Trial:
    # Its solver is private. On unit rows, this weighting only rescales that solver's answer.
    weighting = peer("torchjd.aggregation").PCDWeighting(TAU, beta=0.0)
    gramians = [torch.tensor(problem.gramian) for problem in problems]
    return Trial(weighting, gramians, _judge(problems, lambda got: (got / got[0]).numpy()))


def _cvxpy(problems: Problems) -> Trial:
    judge = _judge(problems, lambda got: got.weights)
    return Trial(pcd_reference.solve_with_cvxpy, problems, judge)


def _enumeration(problems: Problems, sets: int) -> Trial:
    def solve(problem: Problem) -> Any:
        try:
            return pcd_reference.solve_by_enumeration(problem, budget=sets).weights
        except NoAnswer as error:
            if "budget" in str(error):
                raise OverBudget(f"given up after {sets:,} working sets") from None
            raise

    return Trial(solve, problems, _judge(problems), warms_up=False)
