"""ExactPCD against the definition written out in float64, and where float64 cannot follow."""

import math

import numpy as np
import pytest

from pcd_reference import ExactPCD, Problem, farkas_residuals, margin, solve_exact

ROWS = np.array([[1.0, 0.0, 2.0], [-3.0, 1.0, 0.0], [0.0, -2.0, -1.0]])
VECTORS = ("norms", "scales", "multipliers", "demands", "progress")


@pytest.mark.parametrize("primary", [0, 2])
def test_a_sequence_follows_the_definition(primary):
    rng = np.random.default_rng(primary)
    tau, eps = np.array([0.1, 0.0, 0.6]), 1e-3
    order = [primary, *(i for i in range(4) if i != primary)]
    aggregator, average = ExactPCD(tau, 0.9, eps, primary=primary), np.zeros(4)
    for t in range(1, 41):
        aggregator.beta = beta = 0.9 if t < 20 else 0.5
        rows = rng.normal(size=(4, 5)) * 10 ** rng.uniform(-1, 1, (4, 1))
        step = aggregator.step(rows)

        norms = np.linalg.norm(rows, axis=1)
        average = beta * average + (1 - beta) * norms**2
        scales = 1 / np.sqrt(average / (1 - beta**t) + eps)
        scaled, lengths = (rows * scales[:, None])[order], (norms * scales)[order]
        answer = solve_exact(Problem(scaled, tau))
        d = answer.direction
        assert step.status == "optimal"
        assert step.active[order].tolist() == answer.active.tolist()
        assert not step.certificate.any()
        assert step.margin == margin(rows[order[1:]])
        for actual, expected in [
            (step.output, d * norms[primary] / np.linalg.norm(d)),
            (step.norms, norms),
            (step.scales, scales),
            (step.problem.rows, scaled),
            (step.problem.tau, tau),
            (step.multipliers[order], answer.weights),
            (step.demands[order], [0, *tau] * lengths / lengths[0]),
            (step.length, np.linalg.norm(d) / lengths[0]),
            (step.terms, answer.weights @ lengths / lengths[0]),
            (step.progress[order], [math.nan, *(scaled @ d / lengths**2)[1:]]),
        ]:
            np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("rows", "tau", "status", "output"),
    [
        ([[0, 0], [1, 0], [-1, 0]], 0.02, "zero_primary", [0, 0]),
        ([[0.1, 1], [1, 3], [-7, -21]], 0.02, "infeasible", [0.1, 1]),
        ([[0.1, 1], [1, 3], [-7, -21]], [0, 5e-324], "infeasible", [0.1, 1]),
        ([[3, 4], [1, 0], [-7, 0]], 0, "optimal", [0, 5]),
        ([[1, 3], [-7, -21]], 0, "zero_direction", [0, 0]),
        ([[1, 3], [-7, -21]], 5e-324, "optimal", [-1, -3]),
        ([[0.1, 0.7], [0, 0]], 1, "optimal", [0.1, 0.7]),
        ([[0.1, 0.7]], 1, "optimal", [0.1, 0.7]),
        ([[1e308, 0], [-5e-324, 0]], 0.02, "optimal", [-1e308, 0]),
        (np.zeros((0, 2)), 0.02, "zero_primary", [0, 0]),
        (np.zeros((2, 0)), 0.02, "zero_primary", []),
        ([[1, 0], [math.inf, 0]], 0.02, "non_finite", [math.nan] * 2),
    ],
)
@pytest.mark.parametrize("eps", [0, 1e-8])
def test_special_cases(rows, tau, status, output, eps):
    step = ExactPCD(tau, eps=eps).step(rows)
    assert step.status == status
    np.testing.assert_array_equal(step.output, output)
    for name in (*VECTORS, "active", "certificate"):
        assert getattr(step, name).shape == (len(rows),)
    assert step.problem.rows.shape == np.shape(rows)
    assert math.isnan(step.length) if status == "non_finite" else step.length <= step.terms
    assert step.certificate.any() == (status == "infeasible")


def test_the_certificate_is_for_the_raw_rows():
    problem = Problem([[0, 1], [1, 3], [-7, -21]])
    assert farkas_residuals(problem, ExactPCD().step(problem).certificate).cancellation < 1e-15


def test_scale_changes_nothing_across_the_whole_range():
    plain, scaled = ExactPCD(0.3, eps=0), ExactPCD(0.3, eps=0)
    for rows in (ROWS, 3 * ROWS[::-1], ROWS):
        step = scaled.step(np.ldexp(rows, [[900], [-1074], [1019]]))
        expected = plain.step(rows)
        assert np.ldexp(step.output, -900).tolist() == expected.output.tolist()
        assert step.problem == expected.problem


def test_only_good_input_touches_the_state():
    aggregator = ExactPCD([0.3, 0.3], primary=2)
    aggregator.step(5 * ROWS[::-1])
    twin = aggregator.copy()
    aggregator.step(np.full((3, 3), math.nan))
    with pytest.raises(ValueError, match="one value per secondary, 1 here; got 2"):
        aggregator.step(ROWS[:2])
    aggregator.tau = 0.3
    with pytest.raises(ValueError, match="primary must be below the number of rows, 2"):
        aggregator.step(ROWS[:2])
    fresh = ExactPCD(0.3, primary=2).step(ROWS).output.tolist()
    assert aggregator.step(ROWS).output.tolist() == twin.step(ROWS).output.tolist() != fresh
    twin.reset()
    aggregator.step(np.eye(4))
    assert aggregator.step(ROWS).output.tolist() == twin.step(ROWS).output.tolist() == fresh


def test_set_state():
    run, resumed = ExactPCD(0.3, 0.5), ExactPCD(0.3, 0.5)
    run.step(np.diag([2, 4, 0]))
    resumed.set_state(np.array(1), [0.5, 1.0, 0.0], [2, 3, 0])
    assert resumed.step(ROWS).scales.tolist() == run.step(ROWS).scales.tolist()
    resumed.set_state(10**15, [0.5] * 3, [-(10**15)] * 3)
    assert resumed.step(ROWS).scales == pytest.approx(np.sqrt(2 / (ROWS**2).sum(axis=1)))


@pytest.mark.parametrize(
    "state", [(-1, [1], [0]), (1, [1, 1], [0]), (1, [-1], [0]), (1, [1], [0.5]), (1, [1], [1e9])]
)
def test_a_bad_state_is_refused(state):
    with pytest.raises(ValueError, match="must"):
        ExactPCD().set_state(*state)


@pytest.mark.parametrize("name", ["tau", "beta", "eps", "primary"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf, "much", None])
def test_bad_settings_are_refused(name, value):
    aggregator = ExactPCD()
    with pytest.raises(ValueError, match=f"{name} must"):
        setattr(aggregator, name, value)
    assert repr(aggregator) == repr(ExactPCD())
