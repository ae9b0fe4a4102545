"""Independent answers for PCD and COSMOS. Nothing here imports torch, numba or `pcd`."""

from ._cosmos import ExactCosmos, exact_cosmos
from ._exact import margin, solve_exact
from ._exact_pcd import ExactPCD
from ._exact_step import ExactStep
from ._formats import DTYPES, FloatFormat, float_format, round_to
from ._problem import Answer, NoAnswer, Problem

__all__ = [
    "DTYPES",
    "Answer",
    "ExactCosmos",
    "ExactPCD",
    "ExactStep",
    "FloatFormat",
    "NoAnswer",
    "Problem",
    "exact_cosmos",
    "float_format",
    "margin",
    "round_to",
    "solve_exact",
]
