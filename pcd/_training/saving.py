"""The state dict of `PriorityDescent`: that of `PCD`, and what `accumulate` has summed."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcd._arguments import MAX_OBJECTIVES
from pcd._step import State
from pcd._training.gradients import Gradients
from pcd._training.losses import Names, split_names
from pcd._training.parameters import Parameters

_VECTORS = ("mantissa", "exponent", "mantissa_low")


def to_dict(state: State, pending: Gradients | None, names: Names) -> dict[str, Any]:
    """Return the state dict.

    `torch.distributed.checkpoint` loads into the tensors of a fresh object's state dict, which
    can't know the number of losses. So those tensors are left out there, and `padded` repeats them.
    """
    saved: dict[str, Any] = state.to_dict()
    size = len(state.averages)
    saved["padded"] = saved["mantissa"].new_full((len(_VECTORS), MAX_OBJECTIVES), -1.0)
    for row, key in zip(saved["padded"], _VECTORS, strict=True):
        row[:size] = saved[key] if size or state.count else saved.pop(key)
    if pending is not None:
        saved["pending"] = [list(row) for row in pending.rows]
        saved["pending_exponent"] = torch.tensor(pending.exponent, device="cpu")
        if names:
            saved["pending_names"] = list(names)
    return saved


def from_dict(saved: Any, parameters: Parameters) -> tuple[State, Gradients | None, Names]:
    """Return what a state dict holds, or raise with what is wrong with it."""
    if not isinstance(saved, Mapping):
        raise TypeError(f"state is a {type(saved).__name__}; it must be a state_dict()")
    padded = saved.get("padded")
    if "mantissa" not in saved and isinstance(padded, Tensor) and padded.shape[:-1] == (3,):
        saved = {**saved, **dict(zip(_VECTORS, padded[:, padded[0] != -1.0], strict=True))}
        saved["exponent"] = saved["exponent"].long()
    state, pending = State.from_dict(saved), None
    if "pending" in saved:
        rows = [
            parameters.checked_row(f"state['pending'][{index}]", row, copy=True)
            for index, row in enumerate(split_names("state['pending']", saved["pending"])[1])
        ]
        if "pending_exponent" not in saved:
            raise ValueError("the state lacks 'pending_exponent', which goes with 'pending'")
        pending = Gradients(rows, int(saved["pending_exponent"]))
    return state, pending, tuple(map(str, saved.get("pending_names", ()))) or None
