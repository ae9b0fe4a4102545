"""Formats, rounding, and the problem as a value and as JSON."""

import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from pcd_reference import DTYPES, Problem, float_format, round_to

ODD = Problem([[0.1, -0.0, math.nan], [math.inf, -math.inf, 1e-45]], [0.3], "float32")


@pytest.mark.parametrize("dtype", DTYPES)
def test_formats_match_torch(dtype):
    ours, theirs = float_format(dtype), torch.finfo(getattr(torch, dtype))
    assert (2 * ours.unit_roundoff, ours.largest) == (theirs.eps, theirs.max)
    assert (ours.smallest_normal, ours.smallest_subnormal) == (
        theirs.tiny,
        theirs.tiny * theirs.eps,
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_rounding_matches_torch(dtype):
    # torch rounds by way of float32, so it is the truth only for values that start there.
    patterns = np.random.default_rng(0).integers(0, 2**32, 50_000, dtype=np.uint32)
    values = torch.from_numpy(patterns.view(np.float32))
    expected = values.to(getattr(torch, dtype)).double().numpy()
    np.testing.assert_array_equal(round_to(values.double().numpy(), dtype), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_tie_and_its_neighbours(dtype):
    grid = torch.arange(2**15, dtype=torch.int16).view(getattr(torch, dtype)).double().numpy()
    grid = grid[np.isfinite(grid)]
    above = np.append(grid[1:], math.inf)
    ties = (grid + np.append(grid[1:], 2 * grid[-1] - grid[-2])) / 2
    even = np.where(np.arange(len(grid)) % 2, above, grid)
    np.testing.assert_array_equal(round_to(np.nextafter(ties, 0), dtype), grid)
    np.testing.assert_array_equal(round_to(-ties, dtype), -even)
    np.testing.assert_array_equal(round_to(np.nextafter(ties, math.inf), dtype), above)


def test_a_problem_is_an_immutable_copy():
    rows = np.array([[1.0, 2.0], [3.0, 4.0]])
    problem = Problem(rows)
    rows[0, 0] = 9
    assert problem.gramian.tolist() == [[5, 11], [11, 25]]
    for each in (problem, pickle.loads(pickle.dumps(problem))):
        assert each == problem != Problem(rows) and hash(each) == hash(problem)
        assert not any(a.flags.writeable for a in (each.rows, each.tau, each.gramian))
    with pytest.raises(AttributeError):
        problem.rows = rows


@pytest.mark.parametrize(
    "problem",
    [
        ODD,
        Problem([[5e-324, 1.7976931348623157e308, 1 / 3]]),
        *(Problem(np.zeros(shape)) for shape in [(0, 0), (0, 3), (3, 0)]),
    ],
)
def test_json_is_lossless(problem):
    restored = Problem.from_json(json.loads(json.dumps(problem.to_json(), allow_nan=False)))
    assert restored == problem and restored.rows.tobytes() == problem.rows.tobytes()


def test_version_one_still_opens():
    sample = Path(__file__).parent / "data" / "problem-v1.json"
    assert Problem.from_json(json.loads(sample.read_text())) == ODD


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "format version 2"),
        ({"rows": [[1, 2, 3], [1]]}, "rows must"),
        ({"rows": [[1, 2, None], [1, 2, 3]]}, "rows must"),
        ({"rows": []}, "rows must"),
        ({"shape": 3}, "rows must"),
        ({"tau": [0.1, 0.2]}, "one value per secondary"),
        ({"tau": [1.5]}, "tau must"),
        ({"dtype": "int8"}, "dtype must be one of"),
    ],
)
def test_bad_json_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        Problem.from_json(ODD.to_json() | change)


def test_other_bad_input():
    with pytest.raises(ValueError, match="missing dtype"):
        Problem.from_json({"version": 1})
    with pytest.raises(ValueError, match=r"shape \(m, n\); got shape \(2,\)"):
        Problem([1, 2])
