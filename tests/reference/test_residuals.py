"""Each residual sees its own kind of wrong answer, at any scale."""

import math
from dataclasses import asdict, astuple

import numpy as np
import pytest

from pcd_reference import Problem, farkas_residuals, kkt_residuals

ROWS = np.array([[2.0, 0.0], [-1.0, 1.0], [1.0, 1.0]])  # With τ = 0, d = (1, 1).
OPPOSITE = np.array([[0.0, 1.0], [1.0, 0.0], [-2.0, 0.0], [1.0, 0.0]])


@pytest.mark.parametrize("scales", [[1, 1, 1], [1e300] * 3, [1e-300] * 3, [1, 1e-200, 1e200]])
@pytest.mark.parametrize(
    ("weights", "direction", "faults"),
    [
        ([1, 1, 0], None, set()),
        ([1, 1, 0], [1, 1], set()),
        ([1, 1, 0], [2, 2], {"stationarity"}),
        ([2, 2, 0], None, {"stationarity"}),
        ([1, 0, 0], None, {"primal"}),
        ([1, 1, -0.5], None, {"dual"}),
        ([1, 2, 0], None, {"complementarity"}),
        ([1, 1, 1], None, {"complementarity"}),
    ],
)
def test_kkt(scales, weights, direction, faults):
    scales = np.array(scales)
    problem = Problem(ROWS * scales[:, None], 0)
    given = direction and np.multiply(direction, scales[0])
    residuals = asdict(kkt_residuals(problem, weights * (scales[0] / scales), given))
    assert {name for name, value in residuals.items() if value > 1e-15} == faults
    assert all(residuals[name] > 0.05 for name in faults)


def test_an_unmet_demand_shows_beside_a_zero_primary():
    assert kkt_residuals(Problem([[0, 0], [0, 1e-200]]), [1, 0]).primal == 1


def test_a_claim_that_is_not_finite_fails_everything():
    assert astuple(kkt_residuals(Problem(ROWS), [1, math.nan, 0])) == (math.inf,) * 4
    assert astuple(kkt_residuals(Problem(ROWS), [1, 1, 0], [math.inf, 0])) == (math.inf,) * 4
    assert kkt_residuals(Problem(ROWS * 1e-300), [1, 1, 0], [1e300, 0]).stationarity == math.inf


@pytest.mark.parametrize("scale", [1, 1e300, 1e-300])
@pytest.mark.parametrize(
    ("tau", "certificate", "expected"),
    [
        (0.5, [0, 2, 1, 0], (0, 0, 0.375)),
        (0.5, [0, 1, 1, 0], (0, 1 / 3, 5 / 12)),
        (0.5, [0, 1, 0, -1], (0.5, 0, 0)),
        ([0, 0, 1], [0, 2, 1, 0], (0, 0, 0)),
        (0.5, [1, 0, 0, 0], (0, math.inf, 0)),
        (0.5, [0, math.nan, 1, 0], (0, math.inf, 0)),
    ],
)
def test_farkas(scale, tau, certificate, expected):
    residuals = farkas_residuals(Problem(OPPOSITE * scale, tau), np.multiply(certificate, scale))
    assert astuple(residuals) == pytest.approx(expected, abs=1e-15)
    assert (residuals.demand > 0) == (expected[2] > 0)


def test_a_demand_too_small_for_float64_keeps_its_sign():
    problem = Problem([[1], [1e300], [-1e-300]], [0, 0.02])
    assert farkas_residuals(problem, [0, 1e-300, 1e300]).demand > 0


def test_a_wrong_length_is_refused():
    with pytest.raises(ValueError, match=r"weights must have shape \(3,\); got shape \(2,\)"):
        kkt_residuals(Problem(ROWS), [1, 0])
