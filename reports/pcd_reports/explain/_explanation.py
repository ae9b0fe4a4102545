"""Everything that is said about a step, as one record that text, JSON and the plotter draw on."""

import math
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import numpy as np

from pcd_reference import Problem, farkas_residuals, kkt_residuals
from pcd_testing import CosmosCase, margin_limits
from pcd_testing.inputs import Recording

from ._answers import QP_SOLVERS, Reply, ask, solver_names, statuses_so_far
from ._cosmos import explain_cosmos
from ._exact import Exact, exact_account
from ._question import Floats, Overrides, Question, pose
from ._ruling import Ruling, resolution, rule
from ._sentence import sentence
from ._vectors import compact, length, unit_rows

Json = dict[str, Any]


def explain(
    recording: Recording,
    overrides: Overrides | None = None,
    *,
    step: int | None = None,
    qp: bool = False,
    solvers: Collection[str] | None = None,
) -> Json:
    """Explain a step, by default the last. The fields are those of `pcd explain --json`.

    `solvers` names those to ask beside our own, by default all. Settings that do not suit the
    file raise `InputError`.
    """
    if isinstance(recording.case, CosmosCase):
        return explain_cosmos(recording.case)
    question = pose(recording, overrides or Overrides(), step, qp)
    with np.errstate(all="ignore"):  # Values past float64's range are shown as inf or 0.
        return _explain(question, solvers) | {"input": _input(question)}


def _explain(question: Question, solvers: Collection[str] | None) -> Json:
    exact, problem = exact_account(question), question.call.problem
    short = Problem(compact(problem.rows), problem.tau)
    short_qp = exact.problem
    if short.rows.shape != problem.rows.shape:
        short_qp = Problem(short.rows * exact.scales[:, None], problem.tau)
    ours, *others = solver_names(question)
    names = [ours, *(name for name in others if solvers is None or name in solvers)]
    replies = [ask(name, question, exact, short_qp) for name in names]
    ruling = rule(question, exact, short, replies[0])
    if question.recorded:
        replies.insert(0, Reply("recorded", question.recorded[-1]))
    replies.insert(0, Reply("exact", exact.status, exact.output))

    back = np.argsort(question.order)
    units, norms = unit_rows(short.rows)
    cosines = np.where(np.outer(norms > 0, norms > 0), np.clip(units @ units.T, -1, 1), math.nan)
    objectives = _objectives(question, exact, ruling, cosines)
    weights = _weights(question, exact, ruling)
    return {
        "version": 1,
        "summary": sentence(question, exact, ruling),
        "status": ruling.status,
        "undecidable": ruling.undecidable,
        "statuses": statuses_so_far(question, ruling.status),
        "settings": _settings(question),
        "objectives": [objectives[i] for i in back],
        "cosines": cosines[np.ix_(back, back)],
        "margin": exact.margin if math.isfinite(exact.margin) else None,
        "margin_limits": margin_limits(*resolution(question)),
        "length": exact.length if ruling.status == exact.status == "optimal" else None,
        **_residuals(exact, ruling, short, short_qp),
        "solvers": [_solver(reply, question, exact, ruling) for reply in replies],
        "weights": None if weights is None else weights[back],
        "direction": None if question.from_gramian else ruling.direction,
    }


def _input(question: Question) -> Json:
    recording = question.recording
    m, n = question.call.problem.rows.shape
    return {
        "kind": "jacobian" if recording.kind == "qp" else recording.kind,
        "dtype": recording.resolution,
        "shape": (m, n),
        "step": sum(len(stretch.case.calls) for stretch in question.stretches),
        "steps": len(recording.steps),
    }


def _settings(question: Question) -> Json:
    case = question.stretches[-1].case
    return {
        "beta": question.call.beta,
        "eps": question.call.eps,
        "primary": question.order[0] if question.order else 0,
        "state": "saved" if case.state else "carried" if len(case.calls) > 1 else "fresh",
        "qp": question.bare_qp,
    }


def _objectives(question: Question, exact: Exact, ruling: Ruling, cosines: Floats) -> list[Json]:
    problem = question.call.problem
    solved = ruling.status in ("optimal", "zero_direction") and exact.status != "infeasible"
    norms, progress = exact.norms, exact.progress
    if ruling.status == "non_finite":
        norms = np.array([length(row) for row in problem.rows])
    elif ruling.status == "infeasible":
        normalised = norms * exact.scales
        progress = cosines[0] * normalised[0] / normalised
    rows = []
    for j, name in enumerate(question.names):
        if j == 0:
            role = "primary"
        elif not math.isfinite(norms[j]) and ruling.status == "non_finite":
            role = "not finite"
        elif norms[j] == 0:
            role = "zero row"
        elif solved:
            role = "active" if exact.active[j] else "inactive"
        else:
            role = "conflicting" if j in ruling.opposed else "dropped"
        numbers = {
            "scale": exact.scales[j],
            "cosine": cosines[0, j],
            "tau": problem.tau[j - 1] if j else math.nan,
            "progress": progress[j] if j else math.nan,
            "multiplier": exact.multipliers[j] if solved and j else math.nan,
        }
        known = {key: None if math.isnan(x) else float(x) for key, x in numbers.items()}
        rows.append({"name": name, "constraint": role, "norm": float(norms[j]), **known})
    return rows


def _weights(question: Question, exact: Exact, ruling: Ruling) -> Floats | None:
    """Return w such that w @ J is the direction."""
    m = len(question.order)
    if ruling.status in ("zero_primary", "zero_direction"):
        return np.zeros(m)
    if ruling.status == "infeasible":
        return np.eye(1, m).ravel()
    if exact.status != "optimal":
        return None
    if question.bare_qp:
        return exact.multipliers
    weights: Floats = exact.multipliers * (exact.scales / exact.scales[0]) / exact.length
    return weights


def _residuals(exact: Exact, ruling: Ruling, short: Problem, short_qp: Problem) -> Json:
    """Check the exact multipliers or certificate once more, in float64."""
    found: Json = {"kkt": None, "farkas": None}
    if exact.status == "infeasible":
        found["farkas"] = asdict(farkas_residuals(short, exact.certificate))
    elif ruling.status in ("optimal", "zero_direction") and np.isfinite(short_qp.rows).all():
        found["kkt"] = asdict(kkt_residuals(short_qp, exact.multipliers))
    return found


def _solver(reply: Reply, question: Question, exact: Exact, ruling: Ruling) -> Json:
    """Set a reply against the nearest answer that is right for what that solver was given."""
    right = set(ruling.allowed)
    is_bare = reply.name in ("exact", *QP_SOLVERS)
    if is_bare or (question.recording.kind == "training" and reply.name != "recorded"):
        right.add(exact.status)  # These work in float64, whatever the gradients were computed in.
    if is_bare and "zero_direction" in right:
        right.add("optimal")  # The QP has no rule for a zero direction.
    note, error = reply.note, None
    if reply.status == exact.status != ruling.status and reply.status in right and not note:
        note = "takes the bits as exact"
    if reply.name != "exact" and reply.direction is not None and exact.status != "non_finite":
        answers = [ruling.direction]
        if exact.status in right and exact.status != ruling.status:
            answers.append(exact.output)
        if "infeasible" in right:
            answers.append(question.call.problem.rows[0])
        size = max([length(ruling.direction), *exact.norms[:1].tolist()])
        error = min(length(reply.direction - answer) for answer in answers) / (size or 1.0)
    return {
        "name": reply.name,
        "status": reply.status,
        "differs": reply.status is not None and reply.status not in right,
        "error": error,
        "note": note,
        "direction": None if question.from_gramian else reply.direction,
    }
