"""The last steps of a run, small enough to keep, in the file that `pcd verify --input` replays."""

import math
import os
import uuid
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcd._backends import Piece, Rows
from pcd._backends.portable import PortableBackend
from pcd._dtypes import LIMITS
from pcd._step import Settings, State, Step

VERSION = 1
_CHUNK_ELEMENTS = 2**17
_DTYPE_NAMES = {limits.unit: str(dtype).removeprefix("torch.") for dtype, limits in LIMITS.items()}


class Recorder:
    """Keeps the last `length` steps that `condition` accepts, or the last of all."""

    def __init__(self, length: int, condition: Callable[[Step], bool] | None) -> None:
        self._steps: deque[tuple[float, dict[str, Any]]] = deque(maxlen=length)
        self._condition = condition
        self._names: tuple[str, ...] | None = None

    def offer(self, step: Step, rows: Rows, exponent: int, engine: Settings, before: State) -> None:
        """Keep a step if it is wanted. Its rows are the gradients times 2^exponent."""
        if self._condition is not None and not self._condition(step):
            return
        tau = engine.tau
        entry = {
            "rows": _compact(rows) * 2.0**-exponent,
            "tau": list(tau) if isinstance(tau, tuple) else [tau] * (rows.size - 1),
            "beta": engine.beta,
            "eps": engine.eps,
            "primary": step.primary,
            "status": step.status,
            "state": before.to_dict(),
        }
        self._steps.append((rows.coarsest, entry))
        self._names = step.names

    def save(self, path: str | os.PathLike[str]) -> int:
        """Replace the file, unless there are no steps, and return how many there are."""
        if not self._steps:
            return 0
        units, steps = zip(*self._steps, strict=True)
        named = self._names and all(len(step["rows"]) == len(self._names) for step in steps)
        recording = {
            "format": "pcd-recording",
            "version": VERSION,
            "dtype": _DTYPE_NAMES[max(units)],
            "names": list(self._names or ()) if named else None,
            "steps": list(steps),
        }
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("wb") as file:
                torch.save(recording, file)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        return len(steps)


def _compact(rows: Rows) -> Tensor:
    """Return at most m columns with the rows' Gramian. A row that is not finite becomes all nan.

    QR keeps each row to its own rounding, where a factor of the Gramian would keep half the digits.
    """
    size = rows.size
    devices: dict[torch.device, list[Piece]] = {}
    for piece in rows.pieces:
        devices.setdefault(piece.output.device, []).append(piece)
    factor = torch.zeros(0, size, dtype=torch.float64, device="cpu")
    broken = torch.zeros(size, dtype=torch.bool, device="cpu")
    width = 128 * max(1, _CHUNK_ELEMENTS // (128 * size))
    for pieces in devices.values():
        for chunk, _ in PortableBackend(size, pieces).chunks(range(size), np.empty(0), width):
            broken |= ~chunk.isfinite().all(1).cpu()
            block = torch.linalg.qr(chunk.nan_to_num_(0.0, 0.0, 0.0).T, mode="r").R
            factor = torch.linalg.qr(torch.cat([factor, block.cpu()]), mode="r").R
    compact = factor.T.contiguous() if len(factor) else factor.new_zeros(size, 1)
    compact[broken] = math.nan
    return compact
