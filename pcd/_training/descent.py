"""`PriorityDescent`: what a training loop calls in place of `loss.backward()`."""

import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling

from pcd._arguments import Tau
from pcd._backends import Rows
from pcd._dtypes import limits_of
from pcd._engine import Engine, Tunable
from pcd._step import Outcome, State, Step, non_finite, take_step
from pcd._training.backward_passes import BackwardPasses
from pcd._training.gradients import Gradients, add_up, copy_what_is_shared
from pcd._training.layout import Layout
from pcd._training.losses import Losses, Names, place_of, read_losses, split_names
from pcd._training.parameters import Parameters, Params, gradient_dtype
from pcd._training.recorder import Recorder
from pcd._training.replicas import Replicas, group_exists
from pcd._training.writing import add_to_grads, overflowed, unshare_grads

GradientsGiven = Iterable[Iterable[Tensor | None]] | Mapping[str, Iterable[Tensor | None]]


class PriorityDescent(Tunable):
    """PCD on a model's gradients, with the solver, the state and the accuracy of `PCD`.

        optimizer.zero_grad()
        step = descent.backward([task_loss, penalty])
        optimizer.step()

    Args:
        params: Tensors, (name, tensor) pairs or an optimizer's groups.
        tau: A number in [0, 1], or one for each secondary in the order of the losses.
        beta: The decay of the moving average of squared norms, in [0, 1).
        eps: Added to the average under the root, ≥ 0.
        primary: The index of the primary loss.
        scaler: A `GradScaler`. Pass unscaled losses; `.grad` is left scaled for `scaler.step`.
        compute_dtype: The dtype that the gradients were computed in, such as autocast's, if that is
            coarser than the parameters'. Secondaries that cancel to its rounding are infeasible.
        process_group: The ranks to average each loss's gradients over. None is all of them.
        distributed: False keeps the step local, even where a process group exists.
        record: How many of the last steps to keep for `save_recording`.
        record_if: Keeps only the steps for whose `Step` it returns True.
    """

    def __init__(
        self,
        params: Params,
        tau: Tau = 0.02,
        beta: float = 0.999,
        eps: float = 1e-8,
        *,
        primary: int = 0,
        scaler: "torch.amp.GradScaler | None" = None,
        compute_dtype: torch.dtype | None = None,
        process_group: Any = None,
        distributed: bool = True,
        record: int = 0,
        record_if: Callable[[Step], bool] | None = None,
    ) -> None:
        self._engine = Engine(tau, beta, eps, primary)
        _check_options(scaler, process_group, distributed, record, record_if)
        self._unit = 0.0
        if compute_dtype is not None:
            self._unit = limits_of("compute_dtype", compute_dtype).unit
        self._parameters = Parameters(params)
        self._scaler, self._group, self._distributed = scaler, process_group, distributed
        self._recorder = Recorder(record, record_if) if record else None
        self._passes = BackwardPasses()
        self._pending: Gradients | None = None
        self._names: Names = None

    def backward(self, losses: Losses, *, retain_graph: bool = False) -> Step:
        """Take one step on the losses and any accumulated ones, and add its direction to `.grad`.

        `losses` is a sequence, a 1-D tensor or a dict by name. A number is a constant loss.
        """
        if is_dynamo_compiling():
            return _outside_the_graph(self.backward, losses, retain_graph=retain_graph)  # type: ignore[no-any-return]
        return self._step(*self._differentiate(losses, retain_graph))

    def accumulate(self, losses: Losses, *, retain_graph: bool = False) -> None:
        """Add each loss's gradients to its sum for the next step. `.grad` is left alone."""
        if is_dynamo_compiling():
            return _outside_the_graph(self.accumulate, losses, retain_graph=retain_graph)  # type: ignore[no-any-return]
        names, gradients = self._differentiate(losses, retain_graph)
        copy_what_is_shared(gradients)
        self._pending, self._names = gradients, names or self._names
        return None

    def apply_gradients(self, grads: GradientsGiven) -> Step:
        """Do as `backward` does, where `grads[i][k]` is loss i's gradient for parameter k, or None.

        The gradients are unscaled, and are not changed.
        """
        if is_dynamo_compiling():
            return _outside_the_graph(self.apply_gradients, grads)  # type: ignore[no-any-return]
        names, entries = split_names("grads", grads)
        self._check_losses("grads", names, len(entries))
        rows = [
            self._parameters.checked_row(place_of("grads", names, index), row)
            for index, row in enumerate(entries)
        ]
        unshare_grads(self._parameters.tensors, rows)
        if (pending := self._pending) is None:
            return self._step(names, Gradients(rows, 0))
        if pending.exponent:
            scale = 2.0**pending.exponent
            rows = [[None if part is None else part * scale for part in row] for row in rows]
        add_up(gradients := Gradients(rows, pending.exponent), pending)
        return self._step(names, gradients)

    def discard(self) -> None:
        """Drop what `accumulate` has summed since the last step."""
        self._pending = None

    def reset(self) -> None:
        """Clear the moving average, and drop what `accumulate` has summed."""
        super().reset()
        self._pending = self._names = None

    def state_dict(self) -> dict[str, Any]:
        """Return the moving average, as `PCD` does, and anything that `accumulate` has summed."""
        state: dict[str, Any] = self._engine.outcome.state.to_dict()
        if (pending := self._pending) is not None:
            if self._replicas() is not None:
                raise RuntimeError(
                    "state_dict() was called after accumulate(), whose sums differ between the "
                    "ranks; call it after backward() or discard()"
                )
            state["pending"] = [list(row) for row in pending.rows]
            state["pending_exponent"] = torch.tensor(pending.exponent, device="cpu")
            if self._names:
                state["pending_names"] = list(self._names)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a `state_dict` of this class or of `PCD`."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state is a {type(state).__name__}; it must be a state_dict()")
        record, pending = State.from_dict(state), None
        if "pending" in state:
            rows = [
                self._parameters.checked_row(f"state['pending'][{index}]", row)
                for index, row in enumerate(split_names("state['pending']", state["pending"])[1])
            ]
            if "pending_exponent" not in state:
                raise ValueError("the state lacks 'pending_exponent', which goes with 'pending'")
            pending = Gradients(rows, int(state["pending_exponent"]))
        names = tuple(map(str, state.get("pending_names", ())))
        self._engine.outcome = Outcome(record, None)
        self._pending, self._names = pending, names or None

    def save_recording(self, path: str | os.PathLike[str]) -> int:
        """Write the recorded steps for `pcd verify --input`, and return how many there are.

        With none, nothing is written.
        """
        if self._recorder is None:
            raise RuntimeError("nothing is recorded; build PriorityDescent with record=N, N ≥ 1")
        return self._recorder.save(path)

    def _check_losses(self, argument: str, names: Names, size: int) -> None:
        self._engine.settings.check_size(size)
        if self._pending is not None and size != len(self._pending.rows):
            raise ValueError(
                f"{argument} has length {size}, but accumulate() has summed "
                f"{len(self._pending.rows)} losses; give as many, or call discard()"
            )
        if names and self._names and names != self._names and size == len(self._names):
            raise ValueError(
                f"{argument} has the names {names}, but the moving average is of {self._names}; "
                "keep the names and their order, or call reset()"
            )

    def _differentiate(self, losses: Losses, retain_graph: bool) -> tuple[Names, Gradients]:
        """Return each loss's gradients plus the accumulated ones, and change nothing."""
        names, tensors = read_losses(losses)
        self._check_losses("losses", names, len(tensors))
        parameters, pending, exponent = self._parameters, self._pending, 0
        if pending is not None:
            exponent = pending.exponent
        elif self._scaler is not None:
            # Only a power of two can be taken out again exactly. The output gets the rest.
            exponent = math.frexp(self._loss_scale())[1] - 1
        rows = self._passes.run(
            tensors, parameters.trainable(), self.primary, 2.0**exponent, retain_graph
        )
        gradients = Gradients(list(map(parameters.spread, rows)), exponent)
        if pending is not None:
            add_up(gradients, pending)
        return names, gradients

    def _step(self, names: Names, gradients: Gradients) -> Step:
        engine, size, exponent = self._engine, len(gradients.rows), gradients.exponent
        scale = 1.0 if self._scaler is None else self._loss_scale()
        if (replicas := self._replicas()) is not None:
            replicas.check_same(self._shared_facts(names, size, scale, exponent))
            replicas.complete(self._parameters.tensors, gradients.rows)
        layout = Layout(self._parameters, gradients.rows, self._recorder is None, replicas)
        if not layout.pieces:
            warnings.warn(_NOTHING_REACHED, RuntimeWarning, stacklevel=3)
        if replicas is not None:
            replicas.average(layout.pieces)
        rows, state = Rows(size, layout.pieces, unit=self._unit), engine.outcome.state
        factor = math.ldexp(scale, -exponent)
        outcome = take_step(
            engine.settings, state, rows, names=names, shift=-exponent, factor=factor
        )
        step = cast(Step, outcome.step)
        if outcome.state is not state and self._scaler and overflowed(rows.pieces, step, scale):
            outcome = non_finite(engine.settings, state, size, names)
            step = cast(Step, outcome.step)
        if self._recorder is not None:
            self._recorder.offer(step, rows, exponent, engine.settings, state)
        engine.outcome, self._pending, self._names = outcome, None, names or self._names
        add_to_grads(layout.outputs)
        return step

    def _loss_scale(self) -> float:
        assert self._scaler is not None
        # Scaling something also sets the scaler up, which its `step` insists on.
        one = torch.ones((), dtype=torch.float32, device=self._parameters.tensors[0].device)
        return float(self._scaler.scale(one))

    def _replicas(self) -> Replicas | None:
        if not (self._distributed and group_exists()):
            return None
        replicas = Replicas(self._group, self._parameters.tensors[0].device)
        return replicas if replicas.count > 1 else None

    def _shared_facts(self, names: Names, size: int, scale: float, exponent: int) -> dict[str, Any]:
        return {
            "the losses": (size, names),
            "tau, beta, eps or primary": (self.tau, self.beta, self.eps, self.primary),
            "the count of steps in the state": self._engine.outcome.state.count,
            "compute_dtype": self._unit,
            "the loss scale": (scale, exponent),
            "the parameters' shapes, strides, dtypes or requires_grad": [
                (p.shape, p.stride(), gradient_dtype(p)) if p.requires_grad else None
                for p in self._parameters.tensors
            ],
        }


_NOTHING_REACHED = (
    "no loss reaches any parameter that requires grad, so .grad is left alone; compute the losses "
    "with grad enabled, and build PriorityDescent on the parameters that the model uses now"
)


@_disable_dynamo
def _outside_the_graph(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return method(*arguments, **options)


def _check_options(scaler: Any, group: Any, distributed: Any, record: Any, condition: Any) -> None:
    if scaler is not None and not callable(getattr(scaler, "scale", None)):
        raise TypeError(f"scaler is {scaler!r}; it must be a torch.amp.GradScaler or None")
    if not isinstance(distributed, bool):
        raise TypeError(f"distributed is {distributed!r}; it must be True or False")
    if group is not None and not (
        distributed and group_exists() and isinstance(group, torch.distributed.ProcessGroup)
    ):
        raise ValueError(
            f"process_group is {group!r}; it must be None, or a ProcessGroup that includes this "
            "rank, with distributed=True"
        )
    if isinstance(record, bool) or not isinstance(record, int) or record < 0:
        raise ValueError(f"record is {record!r}; it must be a number of steps, an integer ≥ 0")
    if condition is not None and not (callable(condition) and record):
        raise ValueError(
            f"record_if is {condition!r} and record is {record}; record_if must be a function of "
            "a Step, and record the most steps to keep"
        )
