"""A share of a Jacobian's columns."""

from collections.abc import Sequence
from typing import NamedTuple

import torch


class Piece(NamedTuple):
    """Some columns of the Jacobian: a part of each row, and where their combination goes.

    The tensors share a dtype, a device and a shape, and do not require grad. The parts are all
    contiguous, or all vectors with one stride; None stands for zeros. The output is contiguous,
    and may be one of the parts.
    """

    parts: Sequence[torch.Tensor | None]
    output: torch.Tensor
    stride: int = 1
