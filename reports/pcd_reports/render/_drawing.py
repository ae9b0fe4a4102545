"""The directions of a case's gradients, and of two answers, where all of them fit a plane."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcd_reference import float_format
from pcd_testing import Case, Finding, PCDCase
from pcd_testing.core.printer import row_name

_MOST_ROWS = 8
_REACH = {"primary": 88, "secondary": 88, "expected": 68, "got": 50}
_CROWDED = math.radians(16)
_DIRECTIONS = {"direction", "moving-average", "promise", "no-demand", "zero-direction"}
_FALLBACKS = {"infeasible", "infeasible-bits"}


class Arrow(NamedTuple):
    """An arrow from the origin. `role` is a key of `_REACH` and a CSS class."""

    role: str
    degrees: float
    length: int


class Label(NamedTuple):
    """The names of the gradients that point about one way, in SVG's coordinates."""

    text: str
    x: float
    y: float


class Drawing(NamedTuple):
    """`notes` say what could not be drawn."""

    arrows: list[Arrow]
    labels: list[Label]
    notes: list[str]


def draw_finding(finding: Finding, kind: str) -> Drawing | None:
    """Got and expected join the gradients only under checks for which they are directions."""
    check = finding.check
    directions = check in _DIRECTIONS or check.startswith("agrees-with-")
    directions |= check in _FALLBACKS and kind != "solver"  # A solver's fallback is its weights.
    answers = {"expected": finding.expected, "got": finding.got} if directions else {}
    return draw(finding.case, finding.step, answers)


def draw(case: Case | None, step: int, answers: dict[str, Any]) -> Drawing | None:
    """None unless the rows of that call are few, finite, and in one plane up to their rounding."""
    if not isinstance(case, PCDCase) or not 0 <= step < len(case.calls):
        return None
    problem = case.calls[step].problem
    rows = problem.rows
    if not 2 <= len(rows) <= _MOST_ROWS or not np.isfinite(rows).all() or not rows.any():
        return None
    units = np.array([_unit(row) for row in rows])
    basis = _plane(units)
    blur = max(4 * float_format(problem.dtype).unit_roundoff, 1e-12)
    if max(_off_plane(unit, basis) for unit in units) > blur:
        return None
    angles = {i: _angle(unit, basis) for i, unit in enumerate(units) if unit.any()}
    placed = [("secondary" if i else "primary", angle) for i, angle in reversed(angles.items())]
    notes = [f"{row_name(i)} is zero" for i in range(len(rows)) if i not in angles]
    for role, answer in answers.items():
        if not _is_vector(answer, rows.shape[1]):
            continue
        unit = _unit(np.array(answer, np.float64))
        if not unit.any():
            notes.append(f"{role} is zero")
        elif _off_plane(unit, basis) > 0.05:
            notes.append(f"{role} is outside the plane")
        else:
            placed.append((role, _angle(unit, basis)))
    arrows = [Arrow(role, round(math.degrees(angle), 1), _REACH[role]) for role, angle in placed]
    return Drawing(arrows, _labels(angles), notes)


def _is_vector(answer: Any, size: int) -> bool:
    """Stored nans and infinities are strings, so they fail this too."""
    fits = isinstance(answer, list) and len(answer) == size
    return fits and all(isinstance(entry, float) and math.isfinite(entry) for entry in answer)


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    if not vector.any():
        return vector
    scaled = vector / np.abs(vector).max()
    return np.asarray(scaled / np.linalg.norm(scaled))


def _plane(units: NDArray[np.float64]) -> NDArray[np.float64]:
    """Two axes: the input's own where it has no more, or else those that fit the rows best."""
    if units.shape[1] <= 2:
        return np.eye(2, units.shape[1])
    return np.asarray(np.linalg.svd(units, full_matrices=False).Vh[:2], np.float64)


def _off_plane(unit: NDArray[np.float64], basis: NDArray[np.float64]) -> float:
    return float(np.linalg.norm(unit - basis @ unit @ basis))


def _angle(unit: NDArray[np.float64], basis: NDArray[np.float64]) -> float:
    x, y = basis @ unit
    return math.atan2(y, x)


def _labels(angles: dict[int, float]) -> list[Label]:
    bunches: dict[float, list[int]] = {}
    for row, angle in angles.items():
        near = (one for one in bunches if abs(math.remainder(one - angle, math.tau)) < _CROWDED)
        bunches.setdefault(next(near, angle), []).append(row)
    return [_label(rows, angle) for angle, rows in bunches.items()]


def _label(rows: Sequence[int], angle: float) -> Label:
    text = "g" + ",".join(row_name(row)[1:] for row in rows)
    x, y = (96 + 3 * len(text)) * math.cos(angle), -101 * math.sin(angle)
    return Label(text, round(x, 1), round(y, 1))
