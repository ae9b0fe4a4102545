"""The passes over rows on any device with float64, by torch.

They widen a bounded chunk at a time, and only the m×m sums leave the device.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pcd._backends.interface import Gramian, Piece, Weights
from pcd._dtypes import Floats
from pcd._solver.double_double import two_sum

#: The most float64 numbers in one temporary, unless m² is more.
CHUNK_ELEMENTS = 2**22
#: The most terms in one plain sum, which bounds the error of a cosine.
_RUN = 128


class PortableBackend:
    """The `Backend` for pieces on one device."""

    def __init__(self, size: int, pieces: Sequence[Piece]) -> None:
        self._size = size
        self._pieces = pieces
        self._device = pieces[0].output.device

    def gramian(self, exact: bool) -> Gramian:
        size, width = self._size, max(1, CHUNK_ELEMENTS // self._size**2)
        chunks = self.chunks(range(size), np.empty(0), width)
        peaks = torch.stack([chunk.abs().amax(1) for chunk, _ in chunks]).amax(0)
        exponents = np.frexp(peaks.numpy(force=True))[1].clip(-1000, 1000).astype(np.int64)
        high = low = torch.zeros(size, size, dtype=torch.float64, device=self._device)
        for chunk, _ in self.chunks(range(size), np.exp2(-exponents), width):
            part, rest = _sum_exactly(*_exact_product(chunk.T[:, :, None], chunk.T[:, None, :]))
            high, error = two_sum(high, part)
            high, low = two_sum(high, low + rest + error)
        return Gramian(high.numpy(force=True), low.numpy(force=True), exponents, True)

    def weighted_sum(self, weights: Weights) -> None:
        if not len(used := np.flatnonzero(weights.high)):
            for piece in self._pieces:
                piece.output.fill_(weights.factor)
            return
        high = torch.as_tensor(weights.high[used, None], device=self._device)
        width = _RUN * max(1, CHUNK_ELEMENTS // (len(used) * _RUN))
        for chunk, outputs in self.chunks(used.tolist(), np.exp2(-weights.exponents), width):
            if weights.low is not None:
                low = torch.as_tensor(weights.low[used, None], device=self._device)
                products, errors = _exact_product(high, chunk)
                combined = torch.add(*_sum_exactly(products, errors + low * chunk))
            else:  # A sum would turn the −0.0 of a lone row into 0.0.
                combined = (high.T @ chunk if len(used) > 1 else high * chunk)[0]
            combined *= weights.factor
            for start, output in outputs:
                output.copy_(combined[start : start + len(output)])

    def chunks(
        self, rows: Sequence[int], factors: Floats, width: int
    ) -> Iterator[tuple[Tensor, list[tuple[int, Tensor]]]]:
        """Yield float64 columns of the rows, and each share of the output with its first column.

        Small pieces share a chunk. Zeros pad it to whole runs.
        """
        left = sum(piece.output.numel() for piece in self._pieces)
        scale = torch.as_tensor(factors[rows, None], device=self._device) if len(factors) else None
        pieces, taken = iter(self._pieces), 0
        piece = next(pieces)
        while left:
            count = min(width, left)
            padded = count if count <= _RUN else -(-count // _RUN) * _RUN
            chunk = torch.zeros(len(rows), padded, dtype=torch.float64, device=self._device)
            outputs, filled = [], 0
            while filled < count:
                if taken == piece.output.numel():
                    piece, taken = next(pieces), 0
                    continue
                output = piece.output.view(-1)[taken : taken + count - filled]
                for place, row in enumerate(rows):
                    if (part := piece.parts[row]) is not None:
                        share = part.view(-1)[taken : taken + len(output)]
                        chunk[place, filled : filled + len(output)] = share
                outputs.append((filled, output))
                filled, taken = filled + len(output), taken + len(output)
            left -= count
            yield chunk if scale is None else chunk.mul_(scale), outputs


def _halves(values: Tensor) -> tuple[Tensor, Tensor]:
    """Split into two parts of 26 bits, whose products are exact (Veltkamp)."""
    scaled = values * (2.0**27 + 1.0)
    high = scaled - (scaled - values)
    return high, values - high


def _exact_product(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return a·b and its rounding error (Dekker)."""
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _sum_exactly(high: Tensor, low: Tensor) -> tuple[Tensor, Tensor]:
    """Sum `high + low` over the first dimension, pairwise, keeping the rounding errors."""
    rest = low.sum(0)
    while len(high) > 1:
        half = len(high) // 2
        sums, errors = two_sum(high[:half], high[half : 2 * half])
        rest += errors.sum(0)
        high = torch.cat([sums, high[2 * half :]])
    return high[0], rest
