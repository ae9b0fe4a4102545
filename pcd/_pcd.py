"""`PCD` and `PCDWeighting`: the aggregator of a Jacobian, and the same from its Gramian."""

from typing import Any

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling

from pcd._arguments import Tau, check_tensor
from pcd._compiled_passes import ELEMENTS, ask_for_huge_pages
from pcd._dtypes import limits_of
from pcd._engine import Engine
from pcd._kernels.verdict import NEEDS_TWOFOLD, UNSOLVED
from pcd._piece import Piece
from pcd._rows import Rows
from pcd._solve import checked_gramian
from pcd._state import KEYS, load_state, save_state
from pcd._tunable import Tunable

_LONG = 2**19


class _PCDModule(Tunable, nn.Module):
    """A module whose state is no buffer, so that `.half()` and `.to()` leave it alone."""

    def __init__(
        self, tau: Tau = 0.02, beta: float = 0.999, eps: float = 1e-8, *, primary: int = 0
    ) -> None:
        super().__init__()
        self._engine = Engine(tau, beta, eps, primary)

    def __setattr__(self, name: str, value: Any) -> None:
        # A module would try to register a setting that is given as a Parameter.
        is_setting = name in ("tau", "beta", "eps", "primary")
        (object if is_setting else nn.Module).__setattr__(self, name, value)

    @_disable_dynamo  # Unlike torch.compiler.disable, it does not import the compiler.
    def _outside_the_graph(self, argument: Tensor) -> Any:
        return self.forward(argument)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key, value in save_state(self._engine.state).items():
            destination[prefix + key] = value

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        ours = {key: state_dict[prefix + key] for key in KEYS if prefix + key in state_dict}
        others = {key: value for key, value in state_dict.items() if key[len(prefix) :] not in ours}
        super()._load_from_state_dict(
            others, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if not ours:
            missing_keys.extend(prefix + key for key in KEYS)
            return
        try:
            self._engine.restore(load_state(ours))
        except ValueError as error:
            error_msgs.append(str(error))


class PCD(_PCDModule):
    """Priority-Constrained Descent (Varam and AlHajri, 2026): one direction from a Jacobian.

    Each row is normalised by a moving average, g̃ᵢ = gᵢ / √(v̂ᵢ + ε). The output is the solution of

        minimise ½‖d − g̃₁‖²   subject to   g̃ⱼ·d ≥ τⱼ‖g̃ⱼ‖²   for each secondary j

    rescaled to the primary's norm. It is g₁ if no d meets every constraint, zero if g₁ or the
    solution is, and nan if the Jacobian holds a nan or an inf. `last_step` says which.

    Args:
        tau: A number in [0, 1], or one for each secondary in the order of the rows.
        beta: The decay of the moving average of squared norms, in [0, 1).
        eps: Added to the average under the root, ≥ 0.
        primary: The primary's row.
    """

    _portable = False

    def forward(self, jacobian: Tensor) -> Tensor:
        """Return the direction, of shape (n,), for a Jacobian of shape (m, n)."""
        if is_dynamo_compiling():
            return self._outside_the_graph(jacobian)  # type: ignore[no-any-return]
        engine = self._engine
        plain = (
            type(jacobian) is Tensor
            and jacobian.is_cpu
            and jacobian.dtype in ELEMENTS
            and jacobian.layout is torch.strided
            and jacobian.ndim == 2
            and jacobian.data_ptr() != 0
            and not (self._portable or jacobian.is_neg())
        )
        if not plain:
            _check_jacobian(jacobian)
        size, columns = jacobian.shape
        engine.check_size(size)
        output = jacobian.new_empty(columns)
        status = UNSOLVED
        if plain and size and columns:
            if columns >= _LONG:
                ask_for_huge_pages(output)
            status = engine.try_ordinary_step(jacobian, output)
        if status >= UNSOLVED:
            piece = Piece(jacobian.detach().unbind(), output, jacobian.stride(1))
            engine.step(Rows(size, [piece], portable=not plain), twofold=status == NEEDS_TWOFOLD)
        return output


class PortablePCD(PCD):
    """`PCD` on the torch path that other devices take, so that it can be verified on a CPU."""

    _portable = True


class PCDWeighting(_PCDModule):
    """`PCD` from the Gramian J @ J.T: it returns the weights w for which w @ J is the direction.

    It takes the same arguments. A Gramian holds only half the digits of its rows, so prefer `PCD`
    where the Jacobian is at hand, or else compute the Gramian in float64.
    """

    def forward(self, gramian: Tensor) -> Tensor:
        """Return the weights, of shape (m,), for a Gramian of shape (m, m)."""
        if is_dynamo_compiling():
            return self._outside_the_graph(gramian)  # type: ignore[no-any-return]
        check_tensor("gramian", gramian)
        entries, limits = checked_gramian(gramian, batch=False)
        self._engine.check_size(len(entries))
        weights = torch.from_numpy(self._engine.weigh(entries, limits).copy())
        return weights.to(gramian.device, gramian.dtype)


def _check_jacobian(jacobian: Tensor) -> None:
    check_tensor("jacobian", jacobian)
    if jacobian.ndim != 2:
        raise ValueError(
            f"jacobian has shape {tuple(jacobian.shape)}; "
            "it must be a 2-D matrix (m, n), with one row for each objective"
        )
    limits_of("jacobian", jacobian.dtype)
