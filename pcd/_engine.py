"""The settings, the state and the order of work that every form of PCD shares."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from pcd._arguments import (
    MAX_OBJECTIVES,
    Floats,
    Tau,
    check_size,
    check_tau_length,
    checked_number,
    checked_tau,
)
from pcd._compiled_passes import machine_for
from pcd._dtypes import LIMITS, Limits
from pcd._kernels import record as r
from pcd._kernels.passes import LARGEST_SQUARE, SMALLEST_SQUARE, step_on_matrix, step_on_table
from pcd._kernels.planning import plan_float64, plan_from_gramian, plan_twofold
from pcd._kernels.precision import FLOAT64_ROUNDOFF, is_zero_direction
from pcd._kernels.verdict import (
    INFEASIBLE,
    NEEDS_TWOFOLD,
    NON_FINITE,
    UNSOLVED,
    ZERO_DIRECTION,
)
from pcd._rows import Rows
from pcd._solve import failure, unsolved
from pcd._state import load_state, new_record, save_state
from pcd._step import Step, fields_of
from pcd._threads import thread_count

_UNSCALED = np.empty(0)


class Engine:
    """One run of PCD. `state` is the record of the last finite step, and is replaced whole."""

    def __init__(self, tau: Tau, beta: float, eps: float, primary: int) -> None:
        self.configure(tau, beta, eps, primary)
        self.reset()

    def configure(self, tau: Tau, beta: float, eps: float, primary: int) -> None:
        """Replace the settings, all of them or none."""
        fractions = checked_tau(tau)
        if fractions.ndim > 1:
            raise ValueError(f"tau has shape {fractions.shape}; it must be a number or a vector")
        beta, eps = checked_number("beta", beta, below=1.0), checked_number("eps", eps)
        if isinstance(primary, bool) or not hasattr(primary, "__index__"):
            raise TypeError(f"primary is {primary!r}; it must be an integer, the index of a row")
        if (primary := operator.index(primary)) < 0:
            raise ValueError(f"primary is {primary}; it must be the index of a row, from 0")
        self.tau: float | tuple[float, ...] = (
            tuple(fractions.tolist()) if fractions.ndim else float(fractions)
        )
        self.beta, self.eps, self.primary = beta, eps, primary
        self._settings = np.array([beta, eps, primary, fractions.ndim, *fractions.flat, 0.0])
        fewest, most = (len(fractions) + 1,) * 2 if fractions.ndim else (1, MAX_OBJECTIVES)
        self._sizes = range(max(fewest, primary + 1), min(most, MAX_OBJECTIVES) + 1)

    def reset(self) -> None:
        """Forget the moving average and the last step."""
        self.restore(new_record(0))

    def restore(self, state: Floats) -> None:
        """Continue from the state in a record."""
        self.state = state
        self._last: Floats | None = None
        self._step: tuple[Floats, Step] | None = None
        self.names: tuple[str, ...] | None = None

    @property
    def last_step(self) -> Step | None:
        """The last step's diagnostics, built when first asked for."""
        if (last := self._last) is None:
            return None
        if self._step is None or self._step[0] is not last:
            self._step = (last, Step(last, self.names))
        return self._step[1]

    def check_size(self, size: int) -> None:
        """Refuse a number of objectives that the settings do not fit."""
        if size not in self._sizes:
            check_size(size)
            if isinstance(self.tau, tuple):
                check_tau_length(len(self.tau), size)
            if self.primary >= max(size, 1):
                raise ValueError(
                    f"primary is {self.primary}, but there are {size} objectives; "
                    "it must be the index of one of them"
                )

    def try_ordinary_step(self, jacobian: torch.Tensor, output: torch.Tensor) -> int:
        """Take a step on a plain CPU matrix in one call, unless the status asks for more work."""
        size, columns = jacobian.shape
        row_stride, stride = jacobian.stride()
        dtype = jacobian.dtype
        record = np.empty(r.HEADER + r.FIELDS * size + 2)
        status: int = step_on_matrix().unchecked(
            jacobian.data_ptr(),
            size,
            columns,
            row_stride,
            stride,
            output.data_ptr(),
            thread_count(),
            machine_for(dtype),
            LIMITS[dtype].unit,
            self._settings,
            self.state,
            record,
        )
        return self._settle(record, status, output.fill_)

    def try_ordinary_rows(self, rows: Rows) -> int:
        """Do as `try_ordinary_step` does, on rows in pieces."""
        if (passes := rows.compiled) is None or rows.coarsest != rows.finest:
            return UNSOLVED
        record = np.empty(r.HEADER + r.FIELDS * rows.size + 2)
        status: int = step_on_table().unchecked(
            passes.table,
            thread_count(),
            passes.machine,
            rows.coarsest,
            self._settings,
            self.state,
            record,
        )
        return self._settle(record, status, rows.fill)

    def _settle(self, record: Floats, status: int, fill: Callable[[float], object]) -> int:
        if status <= INFEASIBLE:
            self.state = self._last = record
        elif status < UNSOLVED:
            fill(math.nan if status == NON_FINITE else 0.0)
            self._commit(record, status)
        return status

    def step(
        self, rows: Rows, *, twofold: bool = False, shift: int = 0, factor: float = 1.0
    ) -> None:
        """Take a step on any rows, and write its output.

        The float64 Gramian serves unless the solver can't vouch for the answer from it. Then, or
        from the start if `twofold`, the rows are read at twofold precision. For loss scaling, the
        gradients are the rows times 2^shift, and the output is multiplied by `factor`.
        """
        record = new_record(rows.size)
        status, factors = NEEDS_TWOFOLD, _UNSCALED
        if not twofold:
            gramian, factors = _read_in_range(rows, record)
            if shift:
                fields_of(record)[r.SHIFT] += shift
            status = plan_float64()(
                gramian, rows.coarsest, rows.finest, self._settings, self.state, record
            )
        if twofold := status == NEEDS_TWOFOLD:
            gramian = rows.gramian(factors, twofold=True)
            status = plan_twofold()(gramian, rows.coarsest, self._settings, self.state, record)
        if status == UNSOLVED:
            raise unsolved("Jacobian")
        self._commit(record, _write_output(rows, record, status, factors, twofold, factor))

    def weigh(self, gramian: Floats, limits: Limits) -> Floats:
        """Take a step on a Gramian, and return the weights of the rows."""
        record = new_record(len(gramian))
        status = plan_from_gramian()(gramian, *limits, self._settings, self.state, record)
        if status >= UNSOLVED:
            raise failure(status, "gramian", gramian, limits)
        self._commit(record, status)
        weights: Floats = fields_of(record)[r.WEIGHT]
        return weights

    def take_back(self, state: Floats) -> None:
        """Return to the state before a step whose output overflowed, and call it non-finite."""
        size, self.state = int(self.state[r.SIZE]), state
        self._commit(new_record(size), NON_FINITE)

    def _commit(self, record: Floats, status: int) -> None:
        if status == NON_FINITE:
            record[r.HEADER :] = math.nan
            record[r.COUNT], record[r.PRIMARY] = self.state[r.COUNT], self.primary
        else:
            self.state = record
        record[r.STATUS] = status
        self._last = record

    def __reduce__(self) -> tuple[Any, ...]:
        # The record's layout is free to change, so a pickle holds the state dict instead.
        saved = {"state": save_state(self.state), "last_step": self.last_step}
        return Engine, (self.tau, self.beta, self.eps, self.primary), saved

    def __setstate__(self, saved: dict[str, Any]) -> None:
        self.restore(load_state(saved["state"]))
        if saved["last_step"] is not None:
            self._last = self.state
            self._step = (self.state, saved["last_step"])


def _read_in_range(rows: Rows, record: Floats) -> tuple[Floats, Floats]:
    """Return the Gramian, and the powers of two that kept float64 squares in range, if any."""
    gramian = rows.gramian(_UNSCALED, twofold=False)
    if rows.finest == FLOAT64_ROUNDOFF:
        shifts = fields_of(record)[r.SHIFT]
        for row, square in enumerate(gramian[0].diagonal().tolist()):
            if not SMALLEST_SQUARE <= square <= LARGEST_SQUARE:
                shifts[row] = max(-1000, min(math.frexp(rows.peak(row))[1], 1000))
        if shifts.any():
            factors = np.ldexp(1.0, -shifts.astype(np.int64))
            return rows.gramian(factors, twofold=False), factors
    return gramian, _UNSCALED


def _write_output(
    rows: Rows, record: Floats, status: int, factors: Floats, twofold: bool, factor: float
) -> int:
    """Form the output from a planned record, and return the final status."""
    if status > INFEASIBLE:
        rows.fill(math.nan if status == NON_FINITE else 0.0)
        return status
    weights = record[r.HEADER + r.WEIGHT * rows.size :]
    if not (twofold or len(factors)):
        record[r.FACTOR] = factor
        rows.combine(factors, weights, twofold=False)
        return status
    fields, primary = fields_of(record), int(record[r.PRIMARY])
    if fields[r.WEIGHT, primary] == 1.0 and np.count_nonzero(fields[r.WEIGHT]) == 1:
        factors, twofold = _UNSCALED, False  # The output is the primary, bit for bit.
    record[r.FACTOR] = factor / factors[primary] if len(factors) else factor
    if twofold:
        # Where the weights cancel, only the vector itself gives its length.
        length = math.sqrt(rows.combine(factors, weights, twofold=True))
        demands = np.delete(fields[r.TAU] * fields[r.LENGTH], primary)
        error, demand = record[r.SOLVE_ERROR], demands.max(initial=0.0)
        if is_zero_direction(length, record[r.LEAD], error, demand, rows.coarsest):
            rows.fill(0.0)
            return ZERO_DIRECTION
        record[r.GAIN] = fields[r.NORM, primary] / length
    rows.combine(factors, weights, twofold=twofold)
    return status
