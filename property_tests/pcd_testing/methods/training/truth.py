"""What `.grad` should get: plain backward passes on a copy of the model, and the exact referee."""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from pcd_reference import ExactPCD, Problem, float_format, round_to

from ...core.script import Interpreter, TensorLiteral
from ...core.target import Target
from ...core.vectors import Array
from ..pcd.expectation import StepExpectation
from . import source
from .models import flat_grad

if TYPE_CHECKING:
    from .cases import TrainingCase


class Model(Interpreter):
    """A fresh copy of a case's model."""

    def __init__(self, case: "TrainingCase", device: str, target: Target | None = None) -> None:
        super().__init__(target)
        self.case, self.device, self._defined = case, device, ""
        for k, values in enumerate(case.weights):
            self.do(source.weight(case, k), values=TensorLiteral(values, case.dtype_of(k), device))
        self.run(source.lists(case))
        self.run(source.hooks(case))

    def run(self, code: str, /, **values: object) -> None:
        """Run statements, if there are any, which may name what `models` defines."""
        if code:
            self.do(code, **source.VALUES, **values)

    def tensor(self, values: Array) -> TensorLiteral:
        """An input of the model."""
        return TensorLiteral(values, self.case.dtype, self.device)

    def begin(self, step: int) -> None:
        """Make the model what it is at a step."""
        self.run(source.changes(self.case, step))
        if (code := source.model(self.case, step)) != self._defined:
            self._defined = code
            self.run(code)
        self.run("calls = []" * self.case.has("watch"))


class Truth(NamedTuple):
    """One step, free of the loss scale."""

    expected: StepExpectation
    decidable: bool
    """Whether the coarsest and the finest of the weights' dtypes allow the same statuses."""
    columns: np.ndarray
    """The entries of the direction that some loss reaches. Of a sparse gradient, those it holds."""
    heads: Array
    """For each loss, its gradients for the heads."""
    reached: list[set[int]]
    """For each loss, the weights that it reaches, by their places in `everything`."""


@lru_cache(maxsize=4)
def truth(case: "TrainingCase", device: str) -> list[Truth]:
    """The steps of a case, as far as torch can make the plain passes. All targets share them."""
    copy, exact, steps = Model(case, device), ExactPCD(case.tau, case.beta, case.eps), []
    with torch.enable_grad(), suppress(NotImplementedError):
        for step in range(case.steps):
            steps.append(_step(copy, step, exact))
    return steps


def _step(copy: Model, step: int, exact: ExactPCD) -> Truth:
    copy.begin(step)
    case, names, scale = copy.case, copy.names, copy.case.scale(step)
    weights = names["everything"]
    place = {w: k for k, w in enumerate(weights)}
    dtypes = [str(w.dtype).removeprefix("torch.") for w in weights]
    sums = np.zeros((case.objectives, len(weights), case.weights[0].size))
    reached: list[set[int]] = [set() for _ in sums]
    held = np.zeros((len(weights), *case.weights[0].shape), np.bool_)
    for x in case.inputs[step]:
        for i, row in enumerate(sums):
            copy.do(source.FORWARD, x=copy.tensor(x))  # No two passes share a graph.
            if (loss := names["losses"][i]).requires_grad:
                loss.backward(torch.full_like(loss, scale))
            for k, w in enumerate(weights):
                if w.grad is not None:  # Micro-batches add up in the dtype, as they do in `.grad`.
                    held[
                        k, w.grad.coalesce().indices()[0].tolist() if w.grad.is_sparse else ...
                    ] = 1
                    row[k], w.grad = round_to(row[k] + flat_grad([w]), dtypes[k]), None
                    reached[i].add(k)
    params = [place[w] for w in dict.fromkeys(names["params"])]
    heads = [place[w] for w in names.get("heads", ())]
    problem = Problem(sums[:, params].reshape(len(sums), -1) / scale, case.tau)
    head_rows = sums[:, heads].reshape(len(sums), -1) / scale
    answer = exact.step(problem)
    formats = sorted({dtypes[k] for k in params}, key=lambda one: float_format(one).unit_roundoff)
    coarse, *fine = (StepExpectation(problem, answer, False, one) for one in reversed(formats))
    decidable = all(one.allowed == coarse.allowed for one in fine)
    return Truth(coarse, decidable, np.flatnonzero(held[params]), head_rows, reached)
