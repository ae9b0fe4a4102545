"""The passes over rows on any device with float64, by torch.

They widen a bounded chunk at a time, and only the m×m sums leave the device.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pcd._arguments import Floats
from pcd._kernels.twofold import exact_sum
from pcd._piece import Piece

#: The most float64 numbers in one temporary, unless m² is more.
CHUNK_ELEMENTS = 2**22
#: The most terms in one plain sum, which bounds the error of a cosine.
_RUN = 128


class TorchPasses:
    """The `Passes` over pieces of one dtype on one device."""

    def __init__(self, size: int, pieces: Sequence[Piece]) -> None:
        self._size = size
        self._pieces = pieces
        self._device = pieces[0].output.device

    def gramian(self, factors: Floats, twofold: bool) -> Floats:
        size = self._size
        matrices = max(1, CHUNK_ELEMENTS // max(size * size, 1))
        runs_at_once = max(1, CHUNK_ELEMENTS // max(size * max(size, _RUN), 1))
        width = matrices if twofold else _RUN * runs_at_once
        high = low = torch.zeros(size, size, dtype=torch.float64, device=self._device)
        for chunk, _ in self.chunks(range(size), factors, width):
            if twofold:
                columns = chunk.T
                part, rest = _sum_exactly(*_exact_product(columns[:, :, None], columns[:, None, :]))
                low = low + rest
            else:
                runs = chunk.unflatten(1, (-1, min(_RUN, chunk.shape[1]))).transpose(0, 1)
                part = (runs @ runs.mT).sum(0)
            high, error = exact_sum(high, part)
            high, low = exact_sum(high, low + error)
        return torch.stack([high, low]).numpy(force=True)

    def combine(self, factors: Floats, weights: Floats, twofold: bool) -> float:
        gain, factor = weights[-2:].tolist()
        used = np.flatnonzero(weights[: self._size])
        high, low = torch.as_tensor(weights[:-2].reshape(2, -1, 1)[:, used], device=self._device)
        square = high.new_zeros(())
        width = _RUN * max(1, CHUNK_ELEMENTS // (len(used) * _RUN))
        for chunk, outputs in self.chunks(used.tolist(), factors, width):
            if twofold:
                products, errors = _exact_product(high, chunk)
                combined = torch.add(*_sum_exactly(products, errors + low * chunk))
                if gain == 0.0:
                    square += combined.square().sum()
                    continue
                combined *= gain
            else:  # A sum would turn the −0.0 of a lone row into 0.0.
                combined = (high.T @ chunk if len(used) > 1 else high * chunk)[0]
            combined *= factor
            for start, output in outputs:
                output.copy_(combined[start : start + len(output)])
        return float(square) if twofold and gain == 0.0 else 0.0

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
        sums, errors = exact_sum(high[:half], high[half : 2 * half])
        rest += errors.sum(0)
        high = torch.cat([sums, high[2 * half :]])
    return high[0], rest
