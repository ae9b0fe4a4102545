"""A scalarizer's value and gradient at a case's losses."""

import math
from typing import NamedTuple

import numpy as np
import torch

from pcd_reference import exact_cosmos, float_format

from ...core.script import Interpreter, Observed, TensorLiteral
from ...core.target import Target
from ...core.trial import Output, Trial
from ...core.vectors import Array, distance, equal, to_array
from ...core.verdict import Verdict, measure, require, skip
from ...core.watchdog import TargetRaised
from . import tolerances
from .cases import CosmosCase

ERROR = "abs(got - expected)"
BUILD = "instance = target(lambda_=$lambda_, weights=$weights)"
EVALUATE = """given = $values.requires_grad_()
losses = given.clone() if given.numel() else given  # Losses are no leaves of the graph.
output = instance(losses)
if not $flaw(output):
    output.backward()"""


def flaw_of(output: object) -> str:
    """What is wrong with the form of a result, if anything."""
    if not isinstance(output, torch.Tensor) or output.ndim:
        return "the result is not a scalar tensor"
    return "" if output.requires_grad else "the result is not differentiable"


def to_number(output: object) -> float:
    """The one number of a result, or nan."""
    array = to_array(output)
    return array.item() if array is not None and array.size == 1 else math.nan


class Evaluation(NamedTuple):
    """What a scalarizer returned, with nan for whatever it did not."""

    value: Observed
    gradient: Observed
    flaw: Observed
    losses: Observed


class CosmosTrial(Trial):
    """`defined` says whether there is a value to judge."""

    case: CosmosCase

    def __init__(self, target: Target, case: CosmosCase) -> None:
        super().__init__(target, case)
        self.expected = exact_cosmos(case.values, case.weights, case.lambda_)
        self.largest = float_format(case.dtype).largest
        try:
            self.interpreter = self.build(case.weights)
            self.got = self.evaluate(self.interpreter, case.values)
        except TargetRaised:
            if case.weights is not None or target.strict:
                raise
            self.stopped = "the target has no default weights"
        self.defined = not self.stopped and not math.isnan(self.expected.value)

    def mark(self, terms: float) -> float:
        """The absolute error allowed in something whose terms have this size."""
        return tolerances.mark(self.case.dtype, terms, self.case.lambda_)

    def tensor(self, values: Array | None) -> TensorLiteral | None:
        """The values in the case's dtype, on the target's device."""
        dtype, device = self.case.dtype, self.target.device
        return None if values is None else TensorLiteral(values, dtype, device)

    def build(self, weights: Array | None) -> Interpreter:
        """An interpreter whose `instance` is a fresh scalarizer."""
        interpreter = Interpreter(self.target)
        interpreter.do(BUILD, lambda_=self.case.lambda_, weights=self.tensor(weights))
        return interpreter

    def refuses(self, weights: Array | None, code: str = BUILD, **values: object) -> Observed:
        """Whether statements raise, by default those that build a scalarizer of these weights."""
        given = {"lambda_": self.case.lambda_, "weights": self.tensor(weights)}
        return Interpreter(self.target).refuses(code, **given | values)

    def evaluate(self, interpreter: Interpreter, values: Array) -> Evaluation:
        """Call the `instance` and differentiate the result."""
        interpreter.do(EVALUATE, values=self.tensor(values), flaw=flaw_of)
        return Evaluation(
            interpreter.read("$number(output)", number=to_number)._replace(label="the value"),
            interpreter.read(
                "to_vector(None if given.grad is None else given.grad.ravel(), $n)", n=values.size
            ),
            interpreter.read("$flaw(output)", flaw=flaw_of),
            interpreter.read("to_array(losses)"),
        )

    def judge_value(self, got: Observed, expected: float | Observed, cause: str) -> Verdict:
        """The verdict on a value. Against another of the target's own, each may be off."""
        terms, both = self.expected.value_terms, isinstance(expected, Observed)
        if not abs(self.expected.value) + self.mark(terms) < self.largest:
            return skip("the dtype cannot represent the answer")
        error = f"(0.0 if repr(got) == repr(expected) else {ERROR})" if both else ERROR
        limit, sensitivity = (1 + both) * self.mark(terms), (1 + both) * terms
        return measure(error, limit, cause, sensitivity=sensitivity, got=got, expected=expected)

    def repeats(self, interpreter: Interpreter, values: Array, cause: str) -> Verdict:
        """Whether another scalarizer, or other values, give this trial's value."""
        return self.judge_value(self.evaluate(interpreter, values).value, self.got.value, cause)

    def value(self) -> Verdict | None:
        """The verdict on the value, where it is defined."""
        if not self.defined:
            return None
        return self.judge_value(self.got.value, self.expected.value, "wrong value")

    def nan_at_zero(self) -> Verdict | None:
        """The verdict on the value, where it must be nan."""
        if self.stopped or self.case.values.any() or not self.case.lambda_:
            return None
        return require("math.isnan(got)", "not nan", got=self.got.value, expected=math.nan)

    def outputs(self) -> dict[int, Output]:
        if not (verdict := self.value() or self.nan_at_zero()):
            return {}
        got, exact = np.array([self.got.value.value]), np.array([self.expected.value])
        return {0: Output(got, exact, verdict, not verdict.failed)}

    def differ(self, step: int, one: Array, other: Array) -> bool:
        return not (
            equal(one, other) or distance(one, other) <= 2 * self.mark(self.expected.value_terms)
        )
