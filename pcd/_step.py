"""What one step of PCD found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pcd._arguments import Floats
from pcd._kernels import record as r
from pcd._solution import STATUS_NAMES

_SCALARS = ("status", "primary", "count")
_VECTORS = ("multipliers", "active", "certificate", "norms", "scales", "cosines", "tau", "progress")


@dataclass(frozen=True, eq=False, init=False)
class Step:
    """The diagnostics of one step. Each vector is a read-only array with one entry for each row.

    Attributes:
        status: "optimal"; "infeasible" if the secondaries cancel, so that the step follows the
            primary alone; "zero_primary" or "zero_direction" if the step is zero; or "non_finite"
            if the input held a nan or an inf, so that the step is nan and the state is as it was.
        primary: The primary's row.
        count: The number of steps in the moving average.
        names: The losses' names, where `PriorityDescent` was given a dict. Otherwise None.
        multipliers: d̃ = Σ multipliers[i]·g̃ᵢ, with 1 at the primary.
        active: Which secondaries have a positive multiplier.
        certificate: Where infeasible, y ≥ 0 with Σ yⱼ‖gⱼ‖ = 1 and Σ yⱼgⱼ ≈ 0. Otherwise zeros.
        norms: ‖gᵢ‖.
        scales: g̃ᵢ / gᵢ, from the moving average.
        cosines: Of each row with the primary; 0 where either is zero.
        tau: Each secondary's τ; nan at the primary.
        progress: g̃ⱼ·d̃ / ‖g̃ⱼ‖², which an optimal step keeps at τⱼ or above; nan at the primary
            and at zero rows.
    """

    status: str
    primary: int
    count: int
    names: tuple[str, ...] | None
    multipliers: Floats
    active: NDArray[np.bool_]
    certificate: Floats
    norms: Floats
    scales: Floats
    cosines: Floats
    tau: Floats
    progress: Floats

    def __init__(self, record: Floats, names: tuple[str, ...] | None = None) -> None:
        self.__dict__.update(_record=record, names=names)

    if not TYPE_CHECKING:  # A type checker would take any name for an attribute.

        def __getattr__(self, name):
            # Training makes a Step at every step and reads few, so the record is read on demand.
            if name in _SCALARS:
                self.__dict__.update(_read_scalars(self._record))
            elif name in _VECTORS:
                self.__dict__.update(_read_vectors(self._record, self.status, self.primary))
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        # The record's layout is free to change, so a pickle holds the attributes instead.
        return {name: getattr(self, name) for name in (*_SCALARS, "names", *_VECTORS)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        for name in _VECTORS:
            attributes[name].flags.writeable = False

    def as_dict(self) -> dict[str, float]:
        """Return flat numbers for a logger, such as "status/optimal" and "norm/0".

        The keys depend only on m, the primary and the names, which stand in for the rows' numbers.
        """
        numbers = {f"status/{name}": float(name == self.status) for name in STATUS_NAMES}
        numbers["count"] = float(self.count)
        for row, label in enumerate(self.names or range(len(self.norms))):
            numbers[f"norm/{label}"] = float(self.norms[row])
            numbers[f"scale/{label}"] = float(self.scales[row])
            if row != self.primary:
                numbers[f"cosine/{label}"] = float(self.cosines[row])
                numbers[f"multiplier/{label}"] = float(self.multipliers[row])
                numbers[f"active/{label}"] = float(self.active[row])
                numbers[f"tau/{label}"] = float(self.tau[row])
                numbers[f"progress/{label}"] = float(self.progress[row])
        return numbers


def fields_of(record: Floats) -> Floats:
    """Return a view of a record's fields, one in each row."""
    return record[r.HEADER : r.GAIN].reshape(r.FIELDS, int(record[r.SIZE]))


def _read_scalars(record: Floats) -> dict[str, Any]:
    values = STATUS_NAMES[int(record[r.STATUS])], int(record[r.PRIMARY]), int(record[r.COUNT])
    return dict(zip(_SCALARS, values, strict=True))


def _read_vectors(record: Floats, status: str, primary: int) -> dict[str, Any]:
    fields = fields_of(record)
    zeros = np.zeros(fields.shape[1])
    is_primary = np.arange(len(zeros)) == primary
    with np.errstate(all="ignore"):
        norms = fields[r.NORM] * np.exp2(fields[r.SHIFT])
        multipliers, certificate, reach = zeros, zeros, zeros
        if status in ("optimal", "zero_direction"):
            share, reach = fields[r.SHARE], fields[r.REACH]
            multipliers = np.where(share > 0.0, share / fields[r.LENGTH], 0.0)
        elif status == "infeasible":
            share, reach = fields[r.SHARE], fields[r.COSINE] * record[r.LEAD]
            certificate = np.where(share > 0.0, share / share.sum() / norms, 0.0)
        progress = np.where(is_primary | (norms == 0.0), np.nan, reach / fields[r.LENGTH])
    vectors = (
        np.where(is_primary, 1.0, multipliers),
        ~is_primary & (multipliers > 0.0),
        certificate,
        norms,
        fields[r.SCALE].copy(),
        np.clip(fields[r.COSINE], -1.0, 1.0),
        np.where(is_primary, np.nan, fields[r.TAU]),
        progress,
    )
    for vector in vectors:
        vector.flags.writeable = False
    return dict(zip(_VECTORS, vectors, strict=True))
