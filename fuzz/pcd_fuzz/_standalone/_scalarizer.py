"""Test bodies for a COSMOS scalarizer."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from pcd_reference import exact_cosmos
from pcd_testing import CHECKS, CosmosCase, Target, Verdict
from pcd_testing._checks._cosmos import CosmosTrial, Evaluation
from pcd_testing._geometry import norm
from pcd_testing._json import Array
from pcd_testing._tolerances import cosmos_mark

from ._source import Lines, limit, literal, must_raise, number, tensor


def _build(
    case: CosmosCase, weights: Array | None, device: str, lambda_: float | None = None
) -> str:
    given = "None" if weights is None else tensor(weights, case.dtype, device)
    return (
        f"target(lambda_={number(case.lambda_ if lambda_ is None else lambda_)}, weights={given})"
    )


def _evaluate(case: CosmosCase, device: str) -> Lines:
    values = tensor(case.values, case.dtype, device)
    return [f"values = {values}.requires_grad_()", "result = instance(values.clone())"]


def _plain(case: CosmosCase, device: str) -> Lines:
    return [f"instance = {_build(case, case.weights, device)}", *_evaluate(case, device)]


def _assertions(case: CosmosCase, check: str) -> list[Lines]:
    exact = exact_cosmos(case.values, case.weights, case.lambda_)
    if math.isnan(exact.value):
        return [["assert math.isnan(result.item()), result"]]
    room = limit(cosmos_mark(case.dtype, exact.value_terms, case.lambda_))
    value = [f"assert abs(result.item() - {number(exact.value)}) <= {room}, result"]
    room = limit(cosmos_mark(case.dtype, norm(exact.gradient_terms), case.lambda_))
    gradient = [
        "result.backward()",
        f"expected = {literal(exact.gradient.ravel())}",
        "assert values.grad is not None",
        f"assert math.dist(values.grad.flatten().tolist(), expected) <= {room}, values.grad",
    ]
    form = [
        "assert isinstance(result, torch.Tensor) and result.shape == () and result.requires_grad"
    ]
    if check == "output-form":
        return [form]
    return [form + gradient, form + value] if "grad" in check else [value, form + gradient, form]


def _derived_cases(target: Target, verdict: Verdict, case: CosmosCase) -> list[CosmosCase]:
    """The other values and weights that the check puts to the target."""
    derived, built = [], {}
    build, evaluate = CosmosTrial.build, CosmosTrial.evaluate

    def noting_build(trial: CosmosTrial, weights: Array | None, *more: Any) -> Any:
        instance = build(trial, weights, *more)
        built[id(instance)] = weights
        return instance

    def noting_values(trial: CosmosTrial, instance: Any, values: Array) -> Evaluation:
        weights = built[id(instance)]
        if weights is None or weights.shape == values.shape:
            derived.append(replace(case, values=values, weights=weights))
        return evaluate(trial, instance, values)

    with mock.patch.multiple(CosmosTrial, build=noting_build, evaluate=noting_values):
        CHECKS[verdict.check](target, case)
    return [one for one in derived if one != case]


def _uses(case: CosmosCase, check: str, device: str) -> Iterator[Lines]:
    """Other ways to come by the instance, which must give the same value."""
    weights, other = case.weights, np.arange(1.0, case.size + 2)
    if check == "cosmos-reassign":
        lines = [
            f"instance = {_build(case, None if weights is None else other, device)}",
            f"instance({tensor(other, case.dtype, device)})",
        ]
        assign = (
            [] if weights is None else [f"instance.weights = {tensor(weights, case.dtype, device)}"]
        )
        yield [*lines, *assign, *_evaluate(case, device)]
    if check == "cosmos-module":
        yield [
            "file = io.BytesIO()",
            f"torch.save({_build(case, weights, device)}.state_dict(), file)",
            f"instance = {_build(case, np.ones(case.values.shape), device)}",
            "instance.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))",
            *_evaluate(case, device),
        ]


def _on_interface(case: CosmosCase, check: str, device: str) -> Iterator[Lines]:
    weights, values = case.weights, tensor(case.values, case.dtype, device)
    build = f"instance = {_build(case, weights, device)}"
    if check == "input-untouched":
        yield [
            build,
            f"values = {values}",
            "instance(values)",
            f"assert torch.equal(values, {values})",
        ]
    if check == "cosmos-module":
        dtype = "torch.float32" if case.dtype == "float64" else "torch.float64"
        yield [build, f"instance.to({dtype})", f"assert instance.weights.dtype == {dtype}"]
    if check == "bad-settings":
        for bad in (-0.01, math.nan, math.inf):
            yield must_raise([_build(case, weights, device, bad)], f"lambda_={bad}")
        given = "None" if weights is None else tensor(weights, case.dtype, device)
        yield must_raise([f"target(weights={given})"], "a missing lambda_")
    if check == "cosmos-shape-mismatch" and weights is not None:
        for other in (weights[:, None], weights[None], weights[:1]):
            call = f"{_build(case, other, device)}({values})"
            yield must_raise([call], f"the shape {other.shape} of the weights")


def plain_calls(target: Target, verdict: Verdict) -> Lines:
    """The case's call and no more, written without running it."""
    assert isinstance(verdict.case, CosmosCase)
    return [*_plain(verdict.case, target.device), "result.backward()"]


def bodies(target: Target, verdict: Verdict) -> Iterator[Lines]:
    """Tests that any correct scalarizer passes, those likeliest to show this failure first."""
    case, check, device = verdict.case, verdict.check, target.device
    assert isinstance(case, CosmosCase)
    yield from _on_interface(case, check, device)
    for lines in _uses(case, check, device):
        yield lines + _assertions(case, check)[0]
    for one in (case, *_derived_cases(target, verdict, case)):
        yield from (_plain(one, device) + lines for lines in _assertions(one, check))
