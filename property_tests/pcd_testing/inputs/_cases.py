"""The harness's own cases: alone, as the plotter saves them, or as entries of a corpus."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pcd_testing import CosmosCase, case_from_json

from ._recording import InputError, Recording, SavedState, SavedStep
from ._settings import check_version

_FRESH = SavedState(0, np.zeros(0), np.zeros(0, np.int64))


def is_case(data: Mapping[Any, Any]) -> bool:
    """Whether a mapping is meant for `read_case`."""
    return "version" in data and ("calls" in data or "lambda_" in data)


def read_case(data: Mapping[Any, Any]) -> Recording:
    """Return a case's calls as steps. A case for COSMOS has none."""
    try:
        case = case_from_json(data)
    except ValueError as error:
        raise InputError(str(error)) from None
    found = data.get("found", {"version": 1})
    check_version(found.get("version") if isinstance(found, Mapping) else None, "corpus entry")
    target, check, cause = (found.get(name) for name in ("target", "check", "cause"))
    notes = (f"kept because {target!r} failed the check {check!r} ({cause!r})",) if check else ()
    if isinstance(case, CosmosCase):
        return Recording([], case.dtype, case.dtype, kind="cosmos", notes=notes, case=case)
    steps = []
    mixed = len({call.problem.dtype for call in case.calls}) > 1
    for i, (problem, beta, eps, before) in enumerate(case.calls):
        state = _FRESH if before == "reset" else None
        if case.state is not None and state is None and i == 0:
            count, mantissa, exponent = case.state
            state = SavedState(count, np.array(mantissa), np.array(exponent, np.int64))
        tau = tuple(problem.tau.tolist())
        steps.append(
            SavedStep(
                problem.rows, tau, beta, eps, state=state, dtype=problem.dtype if mixed else None
            )
        )
    return Recording(steps, "float64" if mixed else case.dtype, case.dtype, notes=notes, case=case)
