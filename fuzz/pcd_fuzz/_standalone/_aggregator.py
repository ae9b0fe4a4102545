"""Test bodies for an aggregator or a weighting."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch

from pcd_testing import CHECKS, Call, PCDCase, Target, Verdict
from pcd_testing._cases import State
from pcd_testing._checks._pcd_trial import PCDTrial
from pcd_testing._driver import Driver, Run, Settings, settings_of
from pcd_testing._expectation import INFEASIBLE, ZERO
from pcd_testing._truth import Truth, rounded_gramian
from pcd_testing._watch import TargetRaised, watch

from ._expected import near, within_pass_mark
from ._source import Lines, indented, limit, literal, must_raise, number, tensor


@dataclass(frozen=True)
class _Manner:
    """How a check uses the target, where that is not the plain way."""

    build: Callable[[dict[str, str]], Lines] | None = None
    """From the source of each setting."""
    before: Callable[[int, Call, dict[str, str]], Lines] = field(default=lambda *_: [])
    """What comes between making `given` and the call with this index."""
    context: str = ""
    primary: int = 0
    same_bits: bool = False


def _construct(settings: dict[str, str]) -> str:
    return f"target({', '.join(f'{name}={value}' for name, value in settings.items())})"


def _same_bits(one: str, other: str) -> str:
    return f"torch.testing.assert_close({one}, {other}, rtol=0, atol=0, equal_nan=True)"


def _each_call(*lines: str, context: str = "") -> _Manner:
    return _Manner(before=lambda *_: list(lines), context=context)


def _manners(check: str, case: PCDCase, device: str) -> list[_Manner]:
    half, last = len(case.calls) // 2, len(case.calls) - 1
    first = case.calls[0].problem

    def reassigning(settings: dict[str, str]) -> Lines:
        assignments = [f"instance.{name} = {value}" for name, value in settings.items()]
        return ["instance = target(tau=0.7, beta=0.25, eps=3.0)", *assignments]

    def restoring(_: int, call: Call, settings: dict[str, str]) -> Lines:
        return [
            "file = io.BytesIO()",
            "torch.save(instance.state_dict(), file)",
            f"instance = {_construct(settings)}",
            "instance.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))",
        ] * (call.before == "restore")

    def copying(duplicate: str) -> _Manner:
        lines = [f"original, instance = instance, {duplicate}", "original(given.clone())"]
        return _Manner(before=lambda i, *_: lines * (i == half), same_bits=True)

    def casting(i: int, *_: object) -> Lines:
        return ["instance.half()" if i % 2 else "instance.to(torch.bfloat16)"] * (i > 0)

    def refusing(i: int, call: Call, settings: dict[str, str]) -> Lines:
        wrong = [
            f"instance.tau = {[0.1] * (len(call.problem.rows) + 1)}",
            "instance(given.clone())",
        ]
        lines = [*must_raise(wrong, "a τ of the wrong length"), f"instance.tau = {settings['tau']}"]
        return lines * (i == last)

    def with_tau(form: str) -> _Manner:
        return _Manner(lambda settings: [f"instance = {_construct(settings | {'tau': form})}"])

    listed = literal(first.tau)
    manners = {
        "reassign": [_Manner(reassigning)],
        "state-round-trip": [_Manner(before=restoring, same_bits=True)],
        "copy": [
            copying("copy.deepcopy(instance)"),
            copying("pickle.loads(pickle.dumps(instance))"),
        ],
        "state-survives-casts": [_Manner(before=casting)],
        "autocast": [
            _each_call(context=f"torch.autocast({device.partition(':')[0]!r}, torch.bfloat16)")
        ],
        "input-layout": [
            _each_call("given = given.T.contiguous().T"),
            _each_call(
                "around = given.new_full((len(given) + 1, 2 * given.shape[1] + 1), math.nan)",
                "given = around[1:, 1::2].copy_(given)",
            ),
        ],
        "eval-mode": [_each_call("instance.eval()")],
        "no-graph": [_each_call("given.requires_grad_()")],
        "tau-forms": [
            *map(with_tau, (listed, f"np.array({listed})", tensor(first.tau, "float64")))
        ],
        "tau-length": [_Manner(before=refusing, same_bits=True)],
        "primary-row": [_Manner(primary=k) for k in range(1, len(first.rows))],
    }
    beside = _Manner(before=lambda _, __, settings: [f"{_construct(settings)}(given.clone())"])
    return [*manners.get(check, []), beside]


class _Writer:
    """The statements that make a case's calls, and the assertions that can follow them."""

    def __init__(self, target: Target, verdict: Verdict) -> None:
        self.target, self.verdict = target, verdict
        self.gramian = target.kind == "weighting"
        try:
            watch.call(target.load(), tau=torch.zeros(2).double(), beta=0.999, eps=1e-8)
            self.vector: Callable[[Sequence[float]], str] = lambda tau: tensor(tau, "float64")
        except TargetRaised:
            self.vector = literal

    def settings(self, settings: Settings) -> dict[str, str]:
        """The source of each setting."""
        return {
            name: self.vector(value) if isinstance(value, tuple) else number(value)
            for name, value in settings.items()
        }

    def calls(self, case: PCDCase, step: int, manner: _Manner) -> Lines:
        """The calls up to `step`, which leave `instance`, `given` and `result`."""
        current = settings_of(case.calls[0])
        extra = {"primary": str(manner.primary)} if manner.primary else {}

        def build() -> Lines:
            settings = self.settings(current) | extra
            return (
                manner.build(settings) if manner.build else [f"instance = {_construct(settings)}"]
            )

        lines = build() + (_loading(case.state) if case.state else [])
        for i, call in enumerate(case.calls[: step + 1]):
            if call.before == "reset":
                can_reset = hasattr(self.target.load(), "reset")
                lines += ["instance.reset()"] if can_reset else build()
            wanted = settings_of(call, current)
            for name, value in self.settings(wanted).items():
                lines += [f"instance.{name} = {value}"] * (wanted[name] != current[name])
            current = wanted
            lines.append(f"given = {self.given(call, manner)}")
            lines += manner.before(i, call, self.settings(current))
            make = ["result = instance(given)"]
            lines += [f"with {manner.context}:", *indented(make)] if manner.context else make
        return lines

    def given(self, call: Call, manner: _Manner) -> str:
        """The input of a call."""
        problem, order = call.problem, _order(call, manner)
        if not self.gramian:
            return tensor(problem.rows[order], problem.dtype, self.target.device)
        gramian = rounded_gramian(problem, problem.dtype)
        entries = problem.gramian if gramian is None else gramian
        return tensor(entries[np.ix_(order, order)], problem.dtype, self.target.device)

    def direction(self, call: Call, manner: _Manner) -> Lines:
        """Statements that turn `result` into the list `direction`."""
        if not self.gramian:
            return ["direction = result.tolist()"]
        return [
            f"jacobian = {tensor(call.problem.rows[_order(call, manner)], call.problem.dtype)}",
            "direction = (result.cpu().double() @ jacobian.double()).tolist()",
        ]

    def bodies(self, case: PCDCase, manner: _Manner) -> Iterator[Lines]:
        """For each call from the failing one on, and then the others, each assertion on it."""
        steps = sorted(range(len(case.calls)), key=lambda step: step != self.verdict.step)
        try:
            trial = PCDTrial(self.target, Truth(case))
        except TargetRaised:
            for step in range(len(case.calls)):
                yield [*self.calls(case, step, manner), "assert result is not None"]
            return
        for step in (step for step in steps if step < len(trial.seen)):
            calls, call = self.calls(case, step, manner), case.calls[step]
            on_result = list(self._on_result(trial, step, manner))
            on_direction = [
                self.direction(call, manner) + lines for lines in self._on_direction(trial, step)
            ]
            # A result of the wrong form has no direction to speak of.
            groups = (on_result, on_direction)
            is_form = trial.seen[step].flaw or self.verdict.check in _ON_RESULT
            for group in groups if is_form else groups[::-1]:
                yield from (calls + assertion for assertion in group)
            if manner.same_bits:
                yield [
                    *self.calls(case, step, _Manner()),
                    "uninterrupted = result",
                    *calls,
                    _same_bits("result", "uninterrupted"),
                ]

    def _on_result(self, trial: PCDTrial, step: int, manner: _Manner) -> Iterator[Lines]:
        check, call, expected = self.verdict.check, trial.calls[step], trial.expected[step]
        if check == "input-untouched":
            yield [
                f"original = {self.given(call, manner)}",
                _same_bits("given", "original"),
            ]
        if check == "no-graph":
            yield ["assert not result.requires_grad"]
        if check == "status":
            yield [f"assert instance.last_step.status in {expected.allowed!r}"]
            zero = "instance.last_step.status in ('zero_primary', 'zero_direction')"
            yield [*self.direction(call, manner), f"assert not ({zero} and any(direction))"]
            fallback = near(call.problem.rows[0], expected.mark(0.0) * expected.scale)
            yield [
                *self.direction(call, manner),
                "if instance.last_step.status == 'infeasible':",
                *indented(
                    fallback if expected.demanding else ["assert False, 'd = 0 is feasible'"]
                ),
            ]
        if check == "diagnostics" and step == self.verdict.step:
            yield _on_diagnostics(self.verdict)
        length = call.problem.rows.shape[0 if self.gramian else 1]
        yield [
            "assert isinstance(result, torch.Tensor)",
            f"assert result.shape == ({length},)",
            "assert (result.dtype, result.device) == (given.dtype, given.device)",
        ]

    def _on_direction(self, trial: PCDTrial, step: int) -> Iterator[Lines]:
        verdict, expected, got = self.verdict, trial.expected[step], trial.seen[step].direction
        rows, (name, ruling) = expected.problem.rows, trial.rulings[step]
        if ruling.outcome == "skip":
            return
        if expected.status == "non_finite":
            yield ["assert all(map(math.isnan, direction)), direction"]
            return
        is_this = step == verdict.step and trial.case == verdict.case
        if is_this and verdict.check == "promise":
            yield near(expected.exact, verdict.tolerance * expected.scale)
        if is_this and verdict.check == "norm":
            yield [
                f"length, expected = math.hypot(*direction), {number(expected.scale)}",
                f"assert length == 0 or abs(length / expected - 1) <= {limit(verdict.tolerance)}",
            ]
        if is_this and verdict.check == "no-demand":
            yield [
                f"unit_secondaries = {tensor(expected.geometry.units[1:], 'float64')}",
                "length = math.hypot(*direction) or 1.0",
                "unit = unit_secondaries.new_tensor([x / length for x in direction])",
                "cosines = unit_secondaries @ unit",
                f"assert cosines.min() >= -{limit(verdict.tolerance)}, cosines",
            ]
        if len(rows) < 2:
            yield near(expected.exact, expected.mark(0.0) * expected.scale)
        elif expected.allowed in (("zero_primary",), (ZERO,)):
            yield [f"assert direction == [0.0] * {len(got)}"]
        elif expected.allowed == (INFEASIBLE,):
            yield [f"assert direction == {literal(rows[0])}  # The primary, bit for bit."]
        else:
            yield from within_pass_mark(expected, got, trial.terms[step])
            if name != "finite-output" and ruling.failed and not got.any():
                yield ["assert any(direction), 'a zero step where there is a direction'"]
        yield ["assert all(map(math.isfinite, direction)), direction"]


_ON_RESULT = ("output-form", "input-untouched", "no-graph", "status", "diagnostics")


def _order(call: Call, manner: _Manner) -> list[int]:
    m, k = len(call.problem.rows), manner.primary
    return [*range(1, k + 1), 0, *range(k + 1, m)] if m else []


def _loading(state: State) -> Lines:
    values = zip(("count", "mantissa", "exponent"), state, strict=True)
    return [
        "state = instance.state_dict()",
        *(f"state[{name!r}] = state[{name!r}].new_tensor({value!r})" for name, value in values),
        "instance.load_state_dict(state)",
    ]


def _on_diagnostics(verdict: Verdict) -> Lines:
    """The entry of the vector that is furthest from the exact one must be nearer than it was."""
    got, exact = (np.asarray(one, np.float64) for one in (verdict.got, verdict.expected))
    gaps = np.where(np.isfinite(exact), np.abs(got - exact), 0.0)
    sizes = np.maximum(np.abs(exact), np.abs(got) if "cosines" not in verdict.cause else 1.0)
    i = int(np.argmax(np.nan_to_num(gaps / (sizes + 5e-324), nan=math.inf) * (gaps != 0)))
    room = gaps[i] / 2 if gaps[i] < math.inf else abs(exact[i]) + 1
    return [
        f"got = float(instance.last_step.{verdict.cause.split()[-1]}[{i}])",
        f"assert abs(got - {number(exact[i])}) <= {limit(room)}, got",
    ]


def _derived_cases(target: Target, verdict: Verdict) -> list[PCDCase]:
    """The other cases that the check puts to the target in the plain way."""
    derived, run = [], Driver.run

    def noting(driver: Driver, calls: Sequence[Call], state: State | None = None) -> Run:
        if type(driver) is Driver and driver.target == target:
            derived.append(PCDCase(tuple(calls), state=state))
        return run(driver, calls, state)

    assert verdict.case is not None
    with mock.patch.object(Driver, "run", noting):
        CHECKS[verdict.check](target, verdict.case)
    return [case for case in derived if case != verdict.case]


def _refusals(verdict: Verdict) -> Iterator[Lines]:
    name, _, rest = str(verdict.got).partition("=")
    value = rest[: rest.index(")") + 1] if rest.startswith("(") else rest.partition(",")[0]
    value = value.replace("nan", "math.nan").replace("(", "[").replace(")", "]")
    good = {"tau": "0.02", "beta": "0.999", "eps": "1e-8"}
    if "kept" in verdict.cause:
        refused = must_raise([f"instance.{name} = {value}"], f"{name}={value}")
        kept = f"assert float(instance.{name}) >= 0"
        yield [f"instance = {_construct(good)}", *refused, kept]
    for form in (value, f"torch.tensor({value})"):
        yield must_raise([_construct(good | {name: form})], f"{name}={value}")
        assign = must_raise([f"instance.{name} = {form}"], f"{name}={value}")
        yield [f"instance = {_construct(good)}", *assign]


def plain_calls(target: Target, verdict: Verdict) -> Lines:
    """The case's calls and no more, written without running them."""
    assert isinstance(verdict.case, PCDCase)
    return _Writer(target, verdict).calls(verdict.case, len(verdict.case.calls), _Manner())


def bodies(target: Target, verdict: Verdict) -> Iterator[Lines]:
    """Tests that any correct target passes, those likeliest to show this failure first."""
    case, writer = verdict.case, _Writer(target, verdict)
    assert isinstance(case, PCDCase)
    if verdict.check == "bad-settings" and verdict.outcome == "fail":
        yield from _refusals(verdict)
    if verdict.check == "non-finite-off-diagonal":
        spoilt = _each_call("given[0, -1] = given[-1, 0] = math.nan")
        yield [*writer.calls(case, 0, spoilt), "assert result.isnan().all(), result"]
    if verdict.check == "output-kept":
        earlier = writer.calls(case, verdict.step, _Manner())
        later = writer.calls(case, len(case.calls), _Manner())[len(earlier) :]
        kept = "first, kept = result, result.clone()"
        yield [*earlier, kept, *later, _same_bits("first", "kept")]
    *special, beside = _manners(verdict.check, case, target.device)
    for manner in special:
        yield from writer.bodies(case, manner)
    for one in (case, *_derived_cases(target, verdict)):
        yield from writer.bodies(one, _Manner())
    yield from writer.bodies(case, beside)
