"""The exact DualProj, UPGrad and MGDA, and their oracles."""

import math

import numpy as np
import pytest
from scipy.optimize import nnls

import pcd_reference
from pcd_reference import exact_dualproj, exact_mgda, exact_upgrad

METHODS = ("dualproj", "upgrad", "mgda")
BY_HAND = [
    # The rows, and what DualProj, UPGrad and MGDA give.
    ([[3, -4]], [3, -4], [3, -4], [3, -4]),
    ([[2, 0], [0, 2]], [1, 1], [1, 1], [1, 1]),
    ([[4, 0], [-1, 1]], [1, 1], [1, 1.5], [2 / 13, 10 / 13]),
    ([[1, 0], [3, 0]], [2, 0], [2, 0], [1, 0]),
    ([[1, 0], [-2, 0]], [0, 0], [0, 0], [0, 0]),
    ([[1, 0], [-1, 0], [3, 3]], [0, 1], [0, 1], [0, 0]),
    ([[0, 0], [2, 4]], [1, 2], [1, 2], [0, 0]),
    ([[0, 0], [0, 0]], [0, 0], [0, 0], [0, 0]),
]


def exact(method):
    return getattr(pcd_reference, f"exact_{method}")


def oracle(method):
    return getattr(pcd_reference, f"cvxpy_{method}")


@pytest.mark.parametrize("scale", [1.0, 2.0**-900, 2.0**900])
@pytest.mark.parametrize("example", BY_HAND, ids=lambda example: str(example[0]))
def test_worked_examples(example, scale):
    rows, *answers = example
    for method, right in zip(METHODS, answers, strict=True):
        answer = exact(method)(np.array(rows) * scale)
        assert (answer.direction / scale).tolist() == right
        assert answer.weights @ rows == pytest.approx(right, abs=1e-15)
        assert oracle(method)(np.array(rows) * scale) / scale == pytest.approx(right, abs=1e-13)


@pytest.mark.parametrize("shape", [(3, 5), (6, 3), (12, 15), (3, 400)])
def test_the_definitions_hold(shape):
    for seed in range(5):
        rows = np.random.default_rng(seed).standard_normal(shape)
        projections = [x + nnls(rows.T, -x)[0] @ rows for x in (rows.mean(axis=0), *rows)]
        assert exact_dualproj(rows).direction == pytest.approx(projections[0], abs=1e-12)
        assert exact_upgrad(rows).parts * len(rows) == pytest.approx(
            np.array(projections[1:]), abs=1e-12
        )
        shortest = exact_mgda(rows)
        d, weights = shortest.direction, shortest.weights
        assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
        assert weights @ rows == pytest.approx(d, abs=1e-12)
        assert (rows @ d).min() == pytest.approx(d @ d, abs=1e-12)
        assert shortest.terms == pytest.approx([weights @ np.linalg.norm(rows, axis=1)])


def test_a_row_of_any_length_constrains():
    rows = [[1e200, 0.0], [-1e-200, 1e-200]]
    assert exact_dualproj(rows).direction == pytest.approx([2.5e199, 2.5e199])
    assert exact_upgrad(rows).direction == pytest.approx([2.5e199, 2.5e199])
    assert exact_mgda(rows).direction * 1e200 == pytest.approx([0.0, 1.0])


@pytest.mark.parametrize("solver", [exact, oracle])
@pytest.mark.parametrize("method", METHODS)
def test_rows_without_an_answer_are_refused(method, solver):
    with pytest.raises(ValueError, match="at least one row; got shape"):
        solver(method)(np.zeros((0, 3)))
    with pytest.raises(ValueError, match="finite; got nan in row 1"):
        solver(method)([[1.0], [math.nan]])
