"""Small solvers with one fault each, for campaigns and for shrinking."""

import numpy as np

import pcd


def correct(gramian, tau):
    return pcd.solve_qp(gramian, tau)


def clips(gramian, tau):
    """Wrong only where a multiplier of the unit rows is large."""
    solution = pcd.solve_qp(gramian, tau)
    lengths = np.sqrt(np.diag(gramian).astype(float))
    if solution.feasible and len(tau) == 3 and (solution.weights * lengths > 5 * lengths[0]).any():
        return np.minimum(solution.weights, 1.0)
    return solution.weights
