"""Checks on a COSMOS scalarizer."""

import io
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pcd_reference import float_format

from .. import _tolerances as tolerances
from .._cases import CosmosCase
from .._geometry import distance, norm
from .._json import Array
from .._targets import Target
from .._tensors import to_array, to_tensor, unchanged
from .._truth import Truth
from .._verdicts import PASS, Verdict, measure, require, skip, worst
from .._watch import TargetRaised, watch
from ._base import Trial, check
from ._interface import refusals


class Evaluation(NamedTuple):
    """What a scalarizer returned, with nan for whatever it did not."""

    value: float
    gradient: Array
    flaw: str
    untouched: bool


class CosmosTrial(Trial):
    """The value and the gradient at the case's values."""

    def __init__(self, target: Target, truth: Truth) -> None:
        super().__init__(target, truth)
        assert isinstance(truth.case, CosmosCase)
        self.case, self.expected = truth.case, truth.cosmos
        self.largest = float_format(self.case.dtype).largest
        self.value_mark, self.gradient_mark = (
            tolerances.cosmos_mark(self.case.dtype, terms, self.case.lambda_)
            for terms in (self.expected.value_terms, norm(self.expected.gradient_terms))
        )
        try:
            self.instance = self.build(self.case.weights)
            self.got = self.evaluate(self.instance, self.case.values)
        except TargetRaised:
            if self.case.weights is not None:
                raise
            self.stopped = "the target has no default weights"
        self.defined = not self.stopped and not math.isnan(self.expected.value)

    def tensor(self, values: Array) -> Tensor:
        """The values in the case's dtype, on the target's device."""
        return to_tensor(values, self.case.dtype, self.target.device)

    def build(self, weights: Array | None, lambda_: float | None = None) -> Any:
        """A fresh scalarizer."""
        given = None if weights is None else self.tensor(weights)
        lambda_ = self.case.lambda_ if lambda_ is None else lambda_
        return watch.call(self.target.load(), lambda_=lambda_, weights=given)

    def evaluate(self, instance: Any, values: Array) -> Evaluation:
        """Call a scalarizer and differentiate the result."""
        given = self.tensor(values).requires_grad_()
        losses = given.clone() if values.size else given  # Losses are no leaves of the graph.
        result = watch.call(instance, losses)
        gradient, flaw = None, ""
        if not isinstance(result, Tensor) or result.ndim:
            flaw = "the result is not a scalar tensor"
        elif not result.requires_grad:
            flaw = "the result is not differentiable"
        else:
            watch.call(result.backward)
            gradient = to_array(given.grad)
        value = to_array(result)
        return Evaluation(
            value.item() if value is not None and value.size == 1 else math.nan,
            np.full(values.size, math.nan) if gradient is None else gradient.ravel(),
            flaw,
            unchanged(losses, values),
        )

    def judge_value(
        self, got: float, expected: float, cause: str, marks: int = 1
    ) -> Verdict | None:
        """The verdict on a value, within this many times the rounding of the case's terms."""
        if not self.defined:
            return None
        if not abs(self.expected.value) + self.value_mark < self.largest:
            return skip("the dtype cannot represent the answer")
        error = 0.0 if marks > 1 and repr(got) == repr(expected) else abs(got - expected)
        return measure(error, marks * self.value_mark, cause, got, expected)

    def repeats(self, instance: Any, values: Array, cause: str) -> Verdict | None:
        """Whether another scalarizer, or other values, give this trial's value."""
        return self.judge_value(self.evaluate(instance, values).value, self.got.value, cause, 2)

    def answers(self) -> dict[int, tuple[Array, Verdict]]:
        """What the target answered and how the referee ruled on it."""
        ruling = value(self) or nan_at_zero(self)
        return {0: (np.array([self.got.value]), ruling)} if ruling else {}

    def exact(self, step: int) -> Array:
        """The referee's answer."""
        return np.array([self.expected.value])

    def is_exact(self, step: int) -> bool:
        """Whether the answer passed."""
        return not self.answers()[step][1].failed

    def differ(self, step: int, one: Array, other: Array) -> bool:
        """Whether two answers are further apart than rounding explains."""
        same = np.array_equal(one, other, equal_nan=True)
        return not (same or distance(one, other) <= 2 * self.value_mark)


@check("output-form", "scalarizer", core=True)
def output_form(trial: CosmosTrial) -> Verdict | None:
    if not trial.defined:
        return None
    return require(not trial.got.flaw, trial.got.flaw, "another form", "a differentiable scalar")


@check("input-untouched", "scalarizer", core=True)
def input_untouched(trial: CosmosTrial) -> Verdict | None:
    if trial.stopped:
        return None
    return require(trial.got.untouched, "the input was changed", "other numbers", "the same")


@check("cosmos-value", "scalarizer", core=True)
def value(trial: CosmosTrial) -> Verdict | None:
    """The value is r·L − λ r·L / (‖r‖‖L‖) to the rounding of its terms, for any size and sign of
    the losses. Without weights, r is uniform and sums to one."""
    if not trial.defined:
        return None
    return trial.judge_value(trial.got.value, trial.expected.value, "wrong value")


@check("cosmos-gradient", "scalarizer", core=True)
def gradient(trial: CosmosTrial) -> Verdict | None:
    """The gradient is that of the formula, to the rounding of its terms."""
    if not trial.defined:
        return None
    got, exact = trial.got.gradient, trial.expected.gradient.ravel()
    if not np.abs(exact).max(initial=0.0) + trial.gradient_mark < trial.largest:
        return skip("the dtype cannot represent the answer")
    return measure(distance(got, exact), trial.gradient_mark, "wrong gradient", got, exact)


@check("cosmos-nan-at-zero", "scalarizer", core=True)
def nan_at_zero(trial: CosmosTrial) -> Verdict | None:
    """All-zero values give nan for any λ > 0."""
    if trial.stopped or trial.case.values.any() or not trial.case.lambda_:
        return None
    return require(math.isnan(trial.got.value), "not nan", trial.got.value, math.nan)


def _preference(case: CosmosCase) -> Array:
    return np.full(case.values.shape, 1 / case.size) if case.weights is None else case.weights


@check("cosmos-lambda-zero", "scalarizer", core=True)
def lambda_zero(trial: CosmosTrial) -> Verdict | None:
    """With λ = 0 the value is the plain weighted sum, also where all values are zero."""
    if trial.case.lambda_ or not trial.defined:
        return None
    total = math.fsum((_preference(trial.case) * trial.case.values).ravel().tolist())
    return trial.judge_value(trial.got.value, total, "not the weighted sum")


@check("cosmos-aligned", "scalarizer")
def aligned(trial: CosmosTrial) -> Verdict | None:
    """Values equal to the weights have a cosine of 1, and so give r·r − λ."""
    case = trial.case
    if not trial.defined or case.weights is None or not 1e-2 < norm(case.weights) < 1e2:
        return None
    square = norm(case.weights) ** 2
    got, right = trial.evaluate(trial.instance, case.weights).value, square - case.lambda_
    mark = tolerances.cosmos_mark(case.dtype, square + case.lambda_, case.lambda_)
    return measure(abs(got - right), mark, "the cosine is not 1", got, right)


@check("cosmos-gradcheck", "scalarizer")
def gradcheck(trial: CosmosTrial) -> Verdict | None:
    """In float64, the gradient matches a central difference of the target's own values."""
    case, length = trial.case, norm(trial.case.values)
    if not trial.defined or case.dtype != "float64" or not 1e-3 < length < 1e3:
        return None
    rng, step = case.rng("difference"), 1e-5
    move = np.array([rng.uniform(-1, 1) for _ in range(case.size)]).reshape(case.values.shape)
    move = np.asarray(move * (step * length / norm(move)))
    ahead, behind = (
        trial.evaluate(trial.instance, np.asarray(case.values + sign * move)).value
        for sign in (1, -1)
    )
    got, differenced = float(trial.got.gradient @ move.ravel()), (ahead - behind) / 2
    mark = tolerances.difference_mark(step) * norm(trial.expected.gradient_terms) * norm(move)
    cause = "the gradient is not that of the value"
    return measure(abs(got - differenced), mark or 5e-324, cause, got, differenced)


@check("cosmos-shape", "scalarizer")
def any_shape(trial: CosmosTrial) -> Verdict | None:
    """The same numbers in another shape give the same value."""
    case = trial.case
    if not trial.defined:
        return None
    shape = (-1,) if case.values.ndim != 1 else (1, -1, 1) if case.size % 2 else (2, -1)
    weights = None if case.weights is None else case.weights.reshape(shape)
    return trial.repeats(trial.build(weights), case.values.reshape(shape), "the shape matters")


@check("cosmos-permutation", "scalarizer")
def permutation(trial: CosmosTrial) -> Verdict | None:
    """Permuting the values with their weights changes nothing; under the default weights, neither
    does permuting the values alone."""
    case = trial.case
    if not trial.defined or case.size < 2:
        return None
    weights = None if case.weights is None else np.roll(case.weights, 1)
    return trial.repeats(trial.build(weights), np.roll(case.values, 1), "the order matters")


@check("cosmos-reassign", "scalarizer")
def reassign(trial: CosmosTrial) -> Verdict | None:
    """Weights assigned between calls take effect, and default weights fit each call's shape."""
    case = trial.case
    if not trial.defined:
        return None
    other = np.arange(1.0, case.size + 2)
    instance = trial.build(None if case.weights is None else other)
    trial.evaluate(instance, other)
    if case.weights is not None:
        if not hasattr(instance, "weights"):
            return skip("the target has no `weights` to reassign")
        watch.call(setattr, instance, "weights", trial.tensor(case.weights))
    return trial.repeats(instance, case.values, "earlier weights are kept")


@check("cosmos-module", "scalarizer")
def module(trial: CosmosTrial) -> Verdict | None:
    """The weights of a module go with its `state_dict` and follow its `.to()`."""
    case = trial.case
    if not trial.defined or case.weights is None or case.values.ndim < 2:
        return None
    source = trial.build(case.weights)
    if not isinstance(source, nn.Module) or not (watch.call(source.state_dict) or source._buffers):
        return skip("the target keeps no weights in a `state_dict`")
    file, fresh = io.BytesIO(), trial.build(np.ones(case.values.shape))
    watch.call(torch.save, watch.call(source.state_dict), file)
    file.seek(0)
    watch.call(fresh.load_state_dict, watch.call(torch.load, file, weights_only=True))
    verdicts = [trial.repeats(fresh, case.values, "the weights are not saved")]
    other = torch.float32 if case.dtype == "float64" else torch.float64
    watch.call(source.to, other)
    dtype = getattr(getattr(source, "weights", None), "dtype", other)
    verdicts.append(require(dtype == other, "the weights ignore .to()", str(dtype), str(other)))
    return worst(verdicts)


@check("bad-settings", "scalarizer")
def bad_settings(trial: CosmosTrial) -> Verdict | None:
    if trial.stopped or trial.case.lambda_:
        return None
    attempts: list[tuple[str, Callable[[], object]]] = [
        (f"lambda_={bad}", partial(trial.build, trial.case.weights, bad))
        for bad in (-0.01, math.nan, math.inf)
    ]
    if (verdict := refusals(attempts, "its settings")).outcome != "pass":
        return verdict
    weights = None if trial.case.weights is None else trial.tensor(trial.case.weights)
    try:
        watch.call(trial.target.load(), weights=weights)
    except TargetRaised:
        return PASS
    return require(False, "a bad setting is accepted", "no lambda_", "an exception")


@check("cosmos-shape-mismatch", "scalarizer")
def shape_mismatch(trial: CosmosTrial) -> Verdict | None:
    """Weights of another shape than the values are refused, even where they would broadcast."""
    case = trial.case
    if not trial.defined or case.weights is None or case.values.ndim != 1 or case.size < 2:
        return None
    accepted = []
    for weights in (case.weights[:, None], case.weights[None], case.weights[:1]):
        try:
            trial.evaluate(trial.build(weights), case.values)
        except TargetRaised:
            continue
        accepted.append(str(weights.shape))
    if (
        accepted
        and refusals([("", partial(trial.build, case.weights, -1.0))], "").outcome == "skip"
    ):
        return skip("the target does not validate its settings")
    cause = "weights of another shape are accepted"
    return require(False, cause, ", ".join(accepted), "an exception") if accepted else PASS
