"""When a step asks for a cut, and which cuts it keeps.

Secondaries with τ = 0 that all but cancel leave a wedge that is too thin for any Gramian. A sum of
them with weights ≥ 0 is a constraint that they imply, a *cut*, and the one that nearly vanishes
points along the wedge. Formed from the rows and added as one more, it makes the problem easy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pcd._backends.interface import Gramian
from pcd._dtypes import Floats
from pcd._solver import verdict as v
from pcd._solver.precision import NARROW, SHORTEST_CUT, THIN

MOST_CUTS = 8
#: A cut is rounded, so a wedge with more than this share of one is no sharper than its noise.
_SHARE = 1e-6

#: For each cut so far, the weights of the unit rows in it. The cuts are the last rows.
Cuts = tuple[dict[int, float], ...]
#: A status, the new averages and a plan.
Planned = tuple[int, Any, Any]


def cut_of(plan: Any) -> dict[int, float]:
    """Return the cut that a plan asks for."""
    return {row: weight for row, weight in enumerate(plan["unit_weight"].tolist()) if weight}


def drop_vanished(gramian: Gramian, cuts: Cuts) -> None:
    """Make zero rows of the cuts whose sides cancel exactly, which leaves only rounding."""
    high, low, exponents, _ = gramian
    for k in range(len(high) - len(cuts), len(high)):
        if math.sqrt(high[k, k]) * 2.0 ** int(exponents[k]) < SHORTEST_CUT:
            high[k] = high[:, k] = low[k] = low[:, k] = 0.0


def plan_or_cut(planned: Callable[[float, Floats], Planned], size: int, cuts: Cuts) -> Planned:
    """Plan in double-double, and return NEEDS_CUT only for a cut that would help.

    `planned` takes the margin below which to ask for one, and which rows have no part in a cut.
    """
    first, uncut = size - len(cuts), np.ones(size)
    uncut[first:] = uncut[[row for cut in cuts for row in cut if cut[row] > NARROW]] = 0.0
    if len(cuts) == MOST_CUTS:
        return planned(0.0, uncut)
    status, averages, plan = planned(THIN, uncut)
    if status in (v.ZERO_DIRECTION, v.NEEDS_RESCALING):
        status, averages, plan = planned(NARROW, uncut)
    if status == v.NEEDS_CUT and (
        plan["unit_weight"][first:].sum() > _SHARE or cut_of(plan) in cuts
    ):
        return planned(0.0, uncut)
    return status, averages, plan
