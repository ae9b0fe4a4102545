"""The input that training brings, with limits that are widened from recorded runs."""

import numpy as np

from ...core.vectors import Array

RECORDED_NORMS, RECORDED_MARGIN, RECORDED_TAU = (0.07, 49.0), 0.26, 0.02
"""The extremes of data/digits.npz. The margin is that of all the rows, the primary among them."""

NORMS = 1e-4, 1e5
"""Three decades beyond the recorded norms, for other models and for weights on the losses."""
MARGIN = 0.03
"""About a tenth of the recorded margin. The direction is at least this share of its terms, whatever
τ and the history are, so cancellation magnifies a rounding by 1 / MARGIN at the most."""
LEAST_TAU = 0.002
"""A tenth of the recorded τ."""


def is_ordinary(jacobians: Array, tau: Array, eps: float) -> bool:
    """Whether each of a stack of Jacobians is within the limits.

    Loss scaling brings nan and inf, and a loss that is met brings a zero row, so those count too.
    """
    jacobians = jacobians[np.isfinite(jacobians).all(axis=(1, 2))]
    if tau.min(initial=1.0) < LEAST_TAU or np.abs(jacobians).max(initial=0.0) > NORMS[1]:
        return False
    norms, present = np.sqrt(np.square(jacobians).sum(axis=2)), jacobians.any(axis=2)
    if not np.where(present, (NORMS[0] <= norms) & (norms <= NORMS[1]), eps > 0).all():
        return False
    units = jacobians / np.where(present, norms, 1.0)[..., None]
    # Weights that sum to 1 have a square of 1/m or more, so an eigenvalue settles most stacks.
    least = np.linalg.eigvalsh(units @ units.transpose(0, 2, 1))[:, 0]
    doubtful = np.flatnonzero(least < MARGIN**2 * jacobians.shape[1])
    return all(_margin(rows[rows.any(axis=1)]) >= MARGIN for rows in units[doubtful])


def _margin(units: Array) -> float:
    """The distance from the origin to the rows' convex hull, by non-negative least squares."""
    from scipy.optimize import nnls

    if not len(units):
        return np.inf
    system = np.vstack([units.T, np.ones(len(units))])
    shares = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=100 * len(units))[0]
    return float(np.linalg.norm(shares @ units) / shares.sum())
