"""Checks of what users pass. Each error names the argument, its value and what is accepted."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pcd._compat.tensors import ordinary
from pcd._dtypes import Floats as Floats
from pcd._dtypes import Limits
from pcd._solver.cosines import entry_slack

Tau = float | Sequence[float] | NDArray[Any] | torch.Tensor

#: The most objectives in one problem. The solver takes O(m²) memory and O(m³) time.
MAX_OBJECTIVES = 4096


def as_floats(name: str, value: Any) -> Floats:
    """Return a number, sequence, array or tensor of real numbers as a new float64 array."""
    if isinstance(value, torch.Tensor):
        value = ordinary(name, value).tolist()
    elif isinstance(value, list | tuple):
        value = [as_floats(name, item) if torch.is_tensor(item) else item for item in value]
    try:
        array = np.asarray(float(value) if _is_real(value) else value)
    except OverflowError:
        raise ValueError(f"{name} is too large; it must fit a float64") from None
    except ValueError as error:
        raise ValueError(f"{name} is {value!r}; its rows must have the same length") from error
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} is {value!r}; it must hold real numbers")
    return np.array(array, dtype=np.float64, order="C")


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def checked_number(name: str, value: Any, below: float = math.inf) -> float:
    """Return a number in [0, below)."""
    if type(value) is float and 0.0 <= value < below:
        return value
    array = as_floats(name, value)
    if array.ndim != 0 or not 0.0 <= array < below:
        accepted = "a finite number ≥ 0" if below == math.inf else f"a number in [0, {below:g})"
        raise ValueError(f"{name} is {value!r}; it must be {accepted}")
    return float(array)


def checked_tau(tau: Tau) -> Floats:
    """Return τ as an array of any shape, with every value in [0, 1]."""
    if type(tau) is float and 0.0 <= tau <= 1.0:
        return np.array(tau)
    array = as_floats("tau", tau)
    if np.count_nonzero((array >= 0.0) & (array <= 1.0)) < array.size:
        wrong = array[~((array >= 0.0) & (array <= 1.0))].flat[0]
        raise ValueError(f"tau holds {wrong}; each value must be in the range [0, 1]")
    return array


def check_tau_length(length: int, size: int) -> None:
    """Refuse a vector τ that does not have one value for each secondary."""
    if length != max(size - 1, 0):
        raise ValueError(
            f"tau has length {length}, but {size} objectives have {max(size - 1, 0)} secondaries; "
            "give one value for each secondary, or a single number"
        )


def check_size(size: int) -> None:
    """Refuse more objectives than the limit."""
    if size > MAX_OBJECTIVES:
        raise ValueError(
            f"got {size} objectives, and the limit is {MAX_OBJECTIVES}; "
            "a Jacobian has one row for each objective, so it may need transposing"
        )


def failure(name: str, matrix: Floats | None = None, limits: Limits | None = None) -> Exception:
    """Return the error for a matrix that is no Gramian or, without one, for no convergence."""
    if matrix is None or limits is None:
        return RuntimeError(
            f"the solver did not converge on this {name}; please report it as a bug"
        )
    slack = entry_slack(limits.unit)
    i = int(matrix.diagonal().argmin())
    cause = f"entry ({i}, {i}) is negative, {matrix[i, i]:g}"
    if matrix[i, i] >= 0.0:
        norms = np.sqrt(matrix.diagonal() + limits.smallest)
        with np.errstate(over="ignore", invalid="ignore"):
            cosines = matrix / norms / norms[:, None]
            skew = np.nan_to_num(np.abs(cosines - cosines.T))
        cause = "it has a negative eigenvalue, so it is not positive semi-definite"
        if skew.max() > slack:
            i, j = divmod(int(skew.argmax()), len(matrix))
            cause = (
                f"it is not symmetric: entry ({i}, {j}) is {matrix[i, j]:g} "
                f"and entry ({j}, {i}) is {matrix[j, i]:g}"
            )
        elif np.abs(cosines).max() > 1.0 + slack:
            i, j = divmod(int(np.abs(cosines).argmax()), len(matrix))
            cause = (
                f"it is not positive semi-definite: entry ({i}, {j}) is {matrix[i, j]:g}, which "
                f"gives rows {i} and {j} a cosine of {cosines[i, j]:.4g}"
            )
    return ValueError(f"{name} is not a Gramian: {cause}; it must be J @ J.T for some matrix J")
