"""A saved case for COSMOS: the exact value and gradient, and each implementation's."""

from typing import Any

import numpy as np
import torch

from pcd_reference import exact_cosmos
from pcd_testing import CosmosCase, TargetError, built_in

from ._answers import NOT_INSTALLED, raised


def explain_cosmos(case: CosmosCase) -> dict[str, Any]:
    """Return the explanation, whose direction is the gradient with respect to the values."""
    exact = exact_cosmos(case.values, case.weights, case.lambda_)
    gradient = np.ravel(exact.gradient)
    summary = f"COSMOS of these losses at lambda {case.lambda_:g} is exactly {exact.value:.10g}."
    if not np.isfinite(exact.value):
        cause = "are all zero" if not case.values.any() else "or weights are zero or not finite"
        summary = f"COSMOS is {exact.value}, because the losses {cause}."
    solvers = [{"name": "exact", "value": exact.value, "direction": gradient, "note": ""}]
    solvers += [_answer(name, case) for name in ("pcd.COSMOS", "torchjd.COSMOS")]
    return {
        "version": 1,
        "summary": summary,
        "status": "finite" if np.isfinite(exact.value) else "non_finite",
        "input": {"kind": "cosmos", "dtype": case.dtype, "shape": case.values.shape},
        "solvers": solvers,
        "direction": gradient,
    }


def _answer(name: str, case: CosmosCase) -> dict[str, Any]:
    dtype = getattr(torch, case.dtype)
    values = torch.tensor(case.values, dtype=dtype, requires_grad=True)
    weights = None if case.weights is None else torch.tensor(case.weights, dtype=dtype)
    row = {"name": name, "value": None, "direction": None}
    try:
        value = built_in(name)[0].load()(lambda_=case.lambda_, weights=weights)(values)
        (gradient,) = torch.autograd.grad(value, values)
    except TargetError:
        return row | {"note": NOT_INSTALLED}
    except Exception as error:
        return row | {"note": raised(error)}
    return row | {"value": value.item(), "direction": gradient.double().numpy().ravel(), "note": ""}
