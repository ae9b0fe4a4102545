"""The catalogue of checks. Importing a module of rules enters them, in this order."""

# isort: off
from . import _answers, _properties, _state, _interface, _solver, _cosmos  # noqa: F401

# isort: on
from ._base import CHECKS, TRIALS, Check, Trial, serves, start
from ._pcd_trial import PCDTrial

TRIALS.update(
    {
        "solver": _solver.SolverTrial,
        "aggregator": PCDTrial,
        "weighting": PCDTrial,
        "scalarizer": _cosmos.CosmosTrial,
    }
)

__all__ = ["CHECKS", "Check", "Trial", "serves", "start"]
