"""`solve_qp` as a function: containers, batches, certificates and refusals."""

import numpy as np
import pytest
import torch

import pcd
from pcd_reference import Problem, farkas_residuals, kkt_residuals, solve_exact

OPPOSITE = np.array([[0.0, 1.0], [2.0, 0.0], [-3.0, 0.0]])


def gramians(*shape, seed=0):
    rows = np.random.default_rng(seed).normal(size=shape)
    return rows @ rows.swapaxes(-1, -2)


@pytest.mark.parametrize("m", [2, 3, 7, 8, 9, 16, 17, 33, 41])
@pytest.mark.parametrize("spare", [0, 10])
def test_matches_the_referee_at_sizes_around_the_vector_width(m, spare):
    problem = Problem(np.random.default_rng(m).normal(size=(m, m + spare)), 0.3)
    solution, exact = pcd.solve_qp(problem.gramian, problem.tau), solve_exact(problem)
    assert solution.status == "optimal"
    np.testing.assert_array_equal(solution.active, exact.active)
    np.testing.assert_allclose(solution.weights, exact.weights, rtol=1e-8)


def test_solves_hundreds_of_objectives():
    problem = Problem(np.random.default_rng(0).normal(size=(400, 420)), 0.1)
    residuals = kkt_residuals(problem, pcd.solve_qp(problem.gramian, 0.1).weights)
    assert max(residuals.primal, residuals.dual, residuals.complementarity) < 1e-13


def test_infeasible_gives_the_primary_and_a_certificate():
    solution = pcd.solve_qp(OPPOSITE @ OPPOSITE.T)
    assert (solution.status, solution.feasible) == ("infeasible", False)
    assert solution.weights.tolist() == [1, 0, 0]
    assert not solution.active.any()
    residuals = farkas_residuals(Problem(OPPOSITE), solution.certificate)
    assert residuals.cancellation < 1e-15
    assert residuals.demand > 0


def test_one_demand_among_opposites_is_infeasible_and_none_is_not():
    assert not pcd.solve_qp(OPPOSITE @ OPPOSITE.T, [0.0, 1e-30]).feasible
    assert pcd.solve_qp(OPPOSITE @ OPPOSITE.T, 0.0).feasible


@pytest.mark.parametrize("m", [0, 1])
def test_without_secondaries(m):
    assert pcd.solve_qp(np.eye(m)).weights.tolist() == [1.0] * m
    assert pcd.solve_qp(np.ones((2, m, m)), []).weights.tolist() == [[1.0] * m] * 2


def test_a_zero_primary_still_has_an_answer():
    assert pcd.solve_qp(np.diag([0.0, 4.0]), 0.25).weights.tolist() == [1.0, 0.25]


def test_layouts_and_containers_give_the_same_bits():
    gramian, tau = gramians(4, 6), np.array([0.1, 0.5, 0.9])
    expected = pcd.solve_qp(gramian, tau).weights
    frozen = gramian.copy()
    frozen.flags.writeable = False
    strided = np.repeat(gramian, 2, axis=1)[:, ::2]
    tensor = torch.tensor(gramian, requires_grad=True)
    for form in (frozen, strided, gramian.T, gramian.astype(">f8"), gramian.tolist(), tensor):
        for fractions in (tau, tau.tolist(), torch.tensor(tau), np.repeat(tau, 2)[::2]):
            np.testing.assert_array_equal(pcd.solve_qp(form, fractions).weights, expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_tensor_gives_float64_tensors(dtype):
    solution = pcd.solve_qp(torch.eye(3, dtype=dtype), 0.5)
    assert solution.weights.dtype == torch.float64
    assert solution.weights.tolist() == [1.0, 0.5, 0.5]
    assert solution.active.tolist() == [False, True, True]
    assert solution.certificate.tolist() == [0, 0, 0]


def test_a_batch_equals_its_problems_one_by_one():
    batch = gramians(5, 60, 4, 2)
    batch[1, 2, 0, 0] = np.nan
    tau = np.random.default_rng(1).random((60, 3))
    solution = pcd.solve_qp(batch, tau)
    assert set(solution.status.flat) == {"optimal", "infeasible", "non_finite"}
    for place in np.ndindex(5, 60):
        single = pcd.solve_qp(batch[place], tau[place[1]])
        for name in ("weights", "feasible", "status", "active", "certificate"):
            np.testing.assert_array_equal(getattr(solution, name)[place], getattr(single, name))


def test_an_empty_batch():
    assert pcd.solve_qp(np.empty((0, 3, 3))).weights.shape == (0, 3)


def test_a_solution_is_read_only():
    with pytest.raises(AttributeError):
        pcd.solve_qp(np.eye(2)).weights = None


INDEFINITE = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])


@pytest.mark.parametrize(
    ("gramian", "tau", "error", "cause"),
    [
        (np.ones((2, 3)), 0.02, ValueError, r"shape \(2, 3\)"),
        (np.ones(3), 0.02, ValueError, "shape"),
        ("matrix", 0.02, TypeError, "str"),
        (np.eye(2, dtype=np.int64), 0.02, TypeError, "int64"),
        (torch.eye(2, dtype=torch.complex64), 0.02, TypeError, "complex64"),
        (torch.eye(2).to_sparse(), 0.02, TypeError, "dense"),
        (np.eye(3), [0.1], ValueError, "tau has length 1"),
        (np.eye(3), np.full(3, 0.1), ValueError, "tau has length 3"),
        (np.eye(3), np.full((2, 2), 0.1), ValueError, "tau has shape"),
        (np.eye(3), -1.0, ValueError, "tau holds -1"),
        (np.eye(3), np.array([0.1, 1.5]), ValueError, "tau holds 1.5"),
        (np.eye(3), float("nan"), ValueError, "tau holds nan"),
        (np.eye(3), "0.1", TypeError, "tau"),
        (np.diag([1.0, -1.0]), 0.02, ValueError, r"\(1, 1\) is negative"),
        (np.array([[1, 0.5], [0.4, 1]]), 0.02, ValueError, "not symmetric"),
        (np.array([[1.0, 2], [2, 1]]), 0.02, ValueError, "cosine of 2"),
        (np.array([[0.0, 1], [1, 1]]), 0.02, ValueError, "semi-definite"),
        (INDEFINITE, 0.02, ValueError, "negative eigenvalue"),
        (np.array([[np.eye(3), INDEFINITE]]), 0.02, ValueError, r"gramian\[0, 1\]"),
        (np.broadcast_to(1.0, (10**5, 10**5)), 0.02, ValueError, "limit is 4096"),
    ],
)
def test_refusals_name_the_cause(gramian, tau, error, cause):
    with pytest.raises(error, match=cause):
        pcd.solve_qp(gramian, tau)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_rounded_singular_gramian_is_accepted_and_solved(dtype):
    for seed in range(20):
        problem = Problem(np.random.default_rng(seed).normal(size=(30, 4)), 0.0)
        solution = pcd.solve_qp(torch.tensor(problem.gramian).to(dtype), 0.0)
        residuals = kkt_residuals(problem, solution.weights.numpy())
        assert residuals.primal < 16 * torch.finfo(dtype).eps


def test_a_batch_takes_one_tau_for_each_problem():
    gramian = np.array([[1.0, -1, 0], [-1, 2, 0], [0, 0, 1]])
    batch = pcd.solve_qp(np.stack([gramian] * 2), np.array([[0.1], [0.2]]))
    assert np.array_equal(batch.weights, [pcd.solve_qp(gramian, t).weights for t in (0.1, 0.2)])
