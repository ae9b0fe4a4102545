"""The rows of a Jacobian, wherever they are, and the passes that a step makes over them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from pcd import _compiled_passes, _torch_passes
from pcd._arguments import Floats
from pcd._dtypes import LIMITS
from pcd._kernels.twofold import exact_sum
from pcd._piece import Piece


class Passes(Protocol):
    """The passes over some pieces. Each reads row i times `factors[i]`, if there are factors."""

    def gramian(self, factors: Floats, twofold: bool) -> Floats:
        """Return the high and the low part of the Gramian's lower triangle, as (2, m, m)."""

    def combine(self, factors: Floats, weights: Floats, twofold: bool) -> float:
        """Write the weighted sum. `weights` ends a record: high and low parts, and factors.

        At twofold precision with a gain of 0, return the sum's squared length and write nothing.
        """


class Rows:
    """A Jacobian in pieces. Those in the CPU's memory go to the kernels, and the rest to torch."""

    def __init__(self, size: int, pieces: Sequence[Piece], *, portable: bool = False) -> None:
        self.size = size
        self.pieces = pieces
        #: The passes, if one call of a kernel can read all the pieces.
        self.compiled: _compiled_passes.CompiledPasses | None = None
        self._passes: list[Passes] = []
        if not portable and _suit_one_kernel(pieces):
            self.compiled = _compiled_passes.CompiledPasses(size, pieces)
            self._passes.append(self.compiled)
            self.coarsest = self.finest = LIMITS[pieces[0].output.dtype].unit
            return
        groups = _by_dtype_and_device(pieces)
        units = [LIMITS[dtype].unit for dtype, _ in groups] or [LIMITS[torch.float32].unit]
        # The coarsest dtype sets the verdict's resolution, and the finest the accuracy.
        self.coarsest, self.finest = max(units), min(units)
        for group in groups.values():
            if not portable and _suit_one_kernel(group):
                self._passes.append(_compiled_passes.CompiledPasses(size, group))
            else:
                self._passes.append(_torch_passes.TorchPasses(size, group))

    def gramian(self, factors: Floats, *, twofold: bool) -> Floats:
        """See `Passes.gramian`."""
        if len(self._passes) == 1:
            return self._passes[0].gramian(factors, twofold)
        parts = [passes.gramian(factors, twofold) for passes in self._passes]
        total = parts.pop() if parts else np.zeros((2, self.size, self.size))
        for high, low in parts:
            with np.errstate(all="ignore"):  # The rows may hold a nan or an inf.
                high, error = exact_sum(total[0], high)
                total[:] = exact_sum(high, total[1] + (low + error))
        return total

    def combine(self, factors: Floats, weights: Floats, *, twofold: bool) -> float:
        """See `Passes.combine`."""
        return sum(passes.combine(factors, weights, twofold) for passes in self._passes)

    def peak(self, row: int) -> float:
        """Return the size of a row's largest entry, or nan if it holds one."""
        parts = (piece.parts[row] for piece in self.pieces)
        ends = [
            float(end)
            for part in parts
            if part is not None and part.numel()
            for end in (part.amin(), part.amax())
        ]
        return float(np.abs(ends).max(initial=0.0))

    def fill(self, value: float) -> None:
        """Set the whole output to one value."""
        for piece in self.pieces:
            piece.output.fill_(value)


def _suit_one_kernel(pieces: Sequence[Piece]) -> bool:
    dtype = pieces[0].output.dtype if pieces else None
    for _, output, _ in pieces:
        if output.dtype is not dtype or not output.is_cpu:
            return False
    return dtype in _compiled_passes.ELEMENTS


def _by_dtype_and_device(pieces: Sequence[Piece]) -> dict[tuple[torch.dtype, object], list[Piece]]:
    groups: dict[tuple[torch.dtype, object], list[Piece]] = defaultdict(list)
    for piece in pieces:
        output = piece.output
        # A device object is slow to make and to hash, and a model may have thousands of pieces.
        groups[output.dtype, output.is_cpu or output.device].append(piece)
    return groups
