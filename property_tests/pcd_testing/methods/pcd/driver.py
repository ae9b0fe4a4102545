"""The script that feeds a sequence of calls to an aggregator or a weighting."""

import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from pcd_reference import float_format

from ...core.script import Interpreter, Observed, TensorLiteral
from ...core.target import Target
from ...core.vectors import Array
from ...core.watchdog import TargetRaised
from .cases import Call, InitialState, PCDCase
from .gaps import between, gramians_of
from .layers import Layers, fold, fold_rows, length_of, lengthen
from .referee import rounded_gramian

Settings = dict[str, Any]
NEW = "target(tau=$tau, beta=$beta, eps=$eps)"
BUILD = f"instance = {NEW}"
CALL = "output = instance(given)"
_GAP = """outputs = []
for given in {}:
    outputs.append(to_vector(instance(given.clone()), $n))"""
_UNREPRESENTABLE = "the dtype cannot represent the Gramian"
_LOAD = """state = instance.state_dict()
for key, value in zip(("count", "mantissa", "exponent"), $state):
    state[key] = torch.tensor(value, dtype=state[key].dtype)
instance.load_state_dict(state)"""
_LOADS = "{'count', 'mantissa', 'exponent'} <= {*getattr(instance, 'state_dict', dict)()}"


def form_of(value: object) -> tuple[object, ...]:
    """The type, shape, dtype and device of a tensor, or only the type of anything else."""
    if not isinstance(value, torch.Tensor):
        return (type(value).__name__,)
    return "a tensor", tuple(value.shape), str(value.dtype), str(value.device)


def status_of(instance: object) -> str | None:
    """`last_step.status` by the contract's name for it, where the target has one."""
    status = getattr(getattr(instance, "last_step", None), "status", None)
    names = ("optimal", "infeasible", "zero_primary", "zero_direction", "non_finite")
    return status if status is None else next((one for one in names if status == one), str(status))


def _checksum(tensor: torch.Tensor) -> tuple[object, ...]:
    """It tells whether long rows have changed, without a copy of them."""
    return tensor.shape, zlib.crc32(
        tensor.detach().contiguous().view(torch.uint8).cpu().numpy().data
    )


class Response(NamedTuple):
    """What one call returned, as it was right after the call."""

    got: Observed
    """The output, or w @ J of a weighting. All nan where the result had the wrong form."""
    weights: Array | None
    form: tuple[object, ...]
    right_form: tuple[object, ...]
    status: str | None
    given: Array
    given_after: Array | None
    tensors: tuple[Any, Any]
    """The very objects that went in and came out."""

    @property
    def direction(self) -> Array:
        """The value of `got`."""
        return self.got.value  # type: ignore[no-any-return]


def settings_of(call: Call, previous: Settings | None = None) -> Settings:
    """τ is a float where it is uniform, and stays as it was where there is no secondary."""
    shares = call.problem.tau.tolist()
    tau = tuple(shares) if len(set(shares)) > 1 else shares[0] if shares else 0.02
    if not shares and previous and isinstance(previous["tau"], float):
        tau = previous["tau"]
    return {"tau": tau, "beta": call.beta, "eps": call.eps}


def forms_of(settings: Settings) -> list[Settings]:
    """A vector τ is offered as a tensor, and as a list to a target that refuses that."""
    if not isinstance(tau := settings.get("tau"), tuple):
        return [settings]
    forms = TensorLiteral(np.array(tau), "float64"), list(tau)
    return [settings | {"tau": form} for form in forms]


class Driver:
    """Makes calls on one instance. A check varies the statements that build it and call it.

    Those can use `$tau`, `$beta` and `$eps` for the present settings, and any further `values`.
    `call` may be a function of the call's index.
    """

    def __init__(
        self,
        target: Target,
        build: str = BUILD,
        call: str | Callable[[int], str] = CALL,
        **values: Any,
    ) -> None:
        self.target, self.interpreter = target, Interpreter(target)
        self._build, self._call, self._values = build, call, values
        self.seen: list[Response] = []
        self.unlisted: dict[int, Observed] = {}
        """By the index of the call after each gap, the results of the calls in it."""
        self.layers: Layers = ()
        self.stopped = ""
        """Why the next call could not be made."""

    def configure(self, code: str, settings: Settings) -> None:
        """Run statements that take settings, with the first form of τ that the target accepts."""
        *earlier, last = (self._values | form for form in forms_of(settings))
        for self._values in earlier:
            try:
                return self.interpreter.do(code, **self._values)
            except TargetRaised:
                continue
        self._values = last
        return self.interpreter.do(code, **last)

    def refuses(self, code: str, settings: Settings) -> Observed:
        """Whether statements that take settings raise, with every form of τ."""
        for form in forms_of(settings):
            if not (refused := self.interpreter.refuses(code, **form)).value:
                break
        return refused

    def has(self, *names: str) -> bool:
        """Whether the instance has all these attributes."""
        return all(
            self.interpreter.read("hasattr(instance, $name)", name=one).value for one in names
        )

    def run(
        self, calls: Sequence[Call], state: InitialState | None = None, layers: Layers = ()
    ) -> "Driver":
        """`run_case` of these calls."""
        return self.run_case(PCDCase(tuple(calls), state=state, layers=layers))

    def run_case(self, case: PCDCase) -> "Driver":
        """Make the calls in order, for as long as the target has what they need."""
        self.layers = () if self.target.kind == "weighting" else case.layers
        self.stopped = self._run(case)
        return self

    def _run(self, case: PCDCase) -> str:
        calls, state = case.calls, case.state
        settings = settings_of(calls[0])
        self.configure(self._build, settings)
        if state:
            if not self.interpreter.read(_LOADS).value:
                return "the target cannot load a state in the format of pcd.PCD"
            self.interpreter.do(_LOAD, state=state)
        for index, call in enumerate(calls):
            if index and case.gaps and case.gaps[index - 1] and not self._cross(case, index):
                return _UNREPRESENTABLE
            if call.before == "reset":
                self.configure("instance.reset()" if self.has("reset") else self._build, settings)
            if index and (wanted := settings_of(call, settings)) != settings:
                for name in (name for name in wanted if wanted[name] != settings[name]):
                    if not self.can_reassign(name):
                        return f"the target has no `{name}` to reassign"
                    self.configure(f"instance.{name} = ${name}", {name: wanted[name]})
                settings = wanted
            problem = call.problem
            weighting = self.target.kind == "weighting"
            given = rounded_gramian(problem, problem.dtype) if weighting else problem.rows
            if given is None:
                return _UNREPRESENTABLE
            code = self._call if isinstance(self._call, str) else self._call(index)
            literal = TensorLiteral(given, problem.dtype, self.target.device)
            if self.layers:
                self.seen.append(self._call_with_long_rows(code, literal))
                continue
            self.interpreter.do(f"given = $given\n{code}", given=literal, **self._values)
            self.seen.append(self._observe(problem.rows, literal, weighting))
        return ""

    def _cross(self, case: PCDCase, index: int) -> bool:
        """Make the unlisted calls before this one, if the dtype can hold what they are given."""
        first, last = (
            TensorLiteral(call.problem.rows, case.dtype, self.target.device)
            for call in case.calls[index - 1 : index + 1]
        )
        inputs, (m, n) = "$between($first, $last, $count, $jitter)", first.values.shape
        if self.target.kind == "weighting":
            rows, number = case.gap_after(index - 1), float_format(case.dtype)
            squares = np.square(rows).sum(axis=2)[rows.any(axis=2)]
            if ((squares < number.smallest_normal) | (squares > number.largest / 2)).any():
                return False
            inputs, n = f"$gramians({inputs})", m
        values = {"first": first, "last": last, "count": case.gaps[index - 1], "n": n}
        self.interpreter.do(
            _GAP.format(inputs), between=between, gramians=gramians_of, jitter=case.jitter, **values
        )
        self.unlisted[index] = self.interpreter.read("outputs")
        return True

    def _call_with_long_rows(self, code: str, short: TensorLiteral) -> Response:
        do, read, names = self.interpreter.do, self.interpreter.read, self.interpreter.names
        do("given = $lengthen($given, $layers)", lengthen=lengthen, given=short, layers=self.layers)
        # A check that varies the call may itself write to the input.
        before = _checksum(names["given"]) if code == CALL else None
        do(code, **self._values)
        got = read("$fold(output, $layers)", fold=fold, layers=self.layers)
        seen = read("$form(output), $status(instance)", form=form_of, status=status_of)
        (form, status), after = seen.value, short.values
        if before and before != _checksum(names["given"]):
            after = fold_rows(names["given"], self.layers)
        shape, device = (length_of(self.layers),), str(names["given"].device)
        right = "a tensor", shape, f"torch.{short.dtype}", device
        got, tensors = got._replace(label="the output, folded"), (None, names["output"])
        return Response(got, None, form, right, status, short.values, after, tensors)

    def _observe(self, rows: Array, given: TensorLiteral, weighting: bool) -> Response:
        n, names = rows.shape[0 if weighting else 1], self.interpreter.names
        read = "to_vector(output, $n), $form(output), $status(instance), to_array(given)"
        seen = self.interpreter.read(read, n=n, form=form_of, status=status_of)
        output, form, status, after = seen.value
        got = seen.beside(output, "to_vector(output, $n)", "the output", n=n)
        if weighting:
            got = got.beside(
                output @ rows,
                "to_vector(output, $n) @ $rows",
                "the direction w @ J",
                n=n,
                rows=rows,
            )
        right = "a tensor", (n,), f"torch.{given.dtype}", str(names["given"].device)
        weights, tensors = output if weighting else None, (names["given"], names["output"])
        return Response(got, weights, form, right, status, given.values, after, tensors)

    def can_reassign(self, *names: str) -> bool:
        """Whether the instance offers these settings for reassignment."""
        instance = self.interpreter.names["instance"]
        declared = any(isinstance(getattr(type(instance), name, None), property) for name in names)
        offered = declared or isinstance(instance, torch.nn.Module)
        return self.has(*names) and (offered or self._heeds_assignments)

    @cached_property
    def _heeds_assignments(self) -> bool:
        """A bare class may only keep copies of its arguments. Then assigning them does nothing."""
        rows = np.array([[1.0, 0, 0], [-1, 1, 0], [-1, 0, 2]])
        values = rows @ rows.T if self.target.kind == "weighting" else rows
        given, outputs = TensorLiteral(values, "float64", self.target.device), []
        try:
            for change in ("", "\ninstance.tau, instance.beta, instance.eps = $tau, 0.5, 1.0"):
                driver = Driver(self.target)
                build = "instance = target(tau=0.25, beta=0.9, eps=0.0)"
                driver.configure(build + change, {"tau": (0.5, 0.75)})
                driver.interpreter.do(
                    "instance($given * 4)\noutput = instance($given)", given=given
                )
                outputs.append(repr(driver.interpreter.read("to_array(output)").value))
        except TargetRaised:
            return False
        return outputs[0] != outputs[1]
