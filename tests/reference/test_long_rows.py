"""The NumPy passes over long rows, against Python's integers."""

from fractions import Fraction

import numpy as np
import pytest

from pcd_reference import ExactPCD, Problem, _lattice, margin, solve_exact

N = 8300  # More than one chunk.


def rows_of(kind):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3, 300 if kind == "whole range" else N))
    if kind == "full mantissas":
        rows = np.full((3, N), np.nextafter(2, 0)) * [[1], [-1], [1]]
        rows[1, 0] = 1
    elif kind == "whole range":
        rows *= 10 ** rng.uniform(-323, 300, rows.shape)
    elif kind == "scales":
        rows *= [[1e-200], [1e300], [1e-315]]
    elif kind == "sparse":
        rows[1, :8200] = rows[2] = 0
    elif kind == "opposite up to rounding":
        rows[2] = -0.3 * rows[1]
    elif kind == "cancelling":
        rows[2] = -rows[1]
        rows[1:, 0] = 1e-40
    return rows


@pytest.mark.parametrize(
    "kind",
    [
        "gaussian",
        "full mantissas",
        "whole range",
        "scales",
        "sparse",
        "opposite up to rounding",
        "cancelling",
    ],
)
def test_both_paths_agree(monkeypatch, kind):
    def results():
        problem = Problem(rows_of(kind), 0.3)
        lattice = _lattice.Lattice(problem.rows, 53)
        powers = np.array([Fraction(2) ** e for e in lattice.exponents])
        gramian = np.array(lattice.gram, dtype=object) * np.outer(powers, powers)
        vectors = solve_exact(problem).direction, ExactPCD(0.3, eps=0).step(problem).output
        return (gramian.tolist(), margin(problem)), vectors

    exact_parts, vectors = results()
    monkeypatch.setattr(_lattice, "LONG_ROW", N)
    expected_parts, expected_vectors = results()
    assert exact_parts == expected_parts
    tolerance = 1e-14 if kind == "opposite up to rounding" else 2.3e-16
    for vector, expected in zip(vectors, expected_vectors, strict=True):
        assert np.abs(vector - expected).max() <= tolerance * np.abs(expected).max()


def test_a_long_direction_that_is_exactly_zero():
    row = rows_of("gaussian")[0]
    assert not solve_exact(Problem([row, -2 * row], 0)).direction.any()
    assert ExactPCD(0).step([row, -2 * row]).status == "zero_direction"
