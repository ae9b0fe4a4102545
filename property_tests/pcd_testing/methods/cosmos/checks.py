"""Checks on a COSMOS scalarizer."""

import math

import numpy as np

from pcd_reference import exact_cosmos

from ...core.refusals import all_refused, validates
from ...core.registry import check
from ...core.script import Interpreter
from ...core.vectors import norm
from ...core.verdict import Verdict, measure, require, skip, worst
from . import tolerances
from .trial import BUILD, ERROR, EVALUATE, CosmosTrial, flaw_of


@check("output-form", "scalarizer", core=True)
def output_form(trial: CosmosTrial) -> Verdict | None:
    if not trial.defined:
        return None
    flaw = trial.got.flaw
    return require("not got", flaw.value, got=flaw, expected="a differentiable scalar")


@check("input-untouched", "scalarizer", core=True)
def input_untouched(trial: CosmosTrial) -> Verdict | None:
    if trial.stopped:
        return None
    got, cause, what = trial.got.losses, "the input was changed", "the losses after the call"
    return require("equal(got, expected)", cause, got=got, expected=trial.case.values, what=what)


@check("cosmos-value", "scalarizer", core=True, answer=True)
def value(trial: CosmosTrial) -> Verdict | None:
    """The value is r·L − λ r·L / (‖r‖‖L‖) to the rounding of its terms, for any size and sign of
    the losses. Without weights, r is uniform and sums to one."""
    return trial.value()


@check("cosmos-gradient", "scalarizer", core=True, answer=True)
def gradient(trial: CosmosTrial) -> Verdict | None:
    """The gradient is that of the formula, to the rounding of its terms."""
    if not trial.defined:
        return None
    got, exact = trial.got.gradient, trial.expected.gradient.ravel()
    mark = trial.mark(terms := norm(trial.expected.gradient_terms))
    if not np.abs(exact).max(initial=0.0) + mark < trial.largest:
        return skip("the dtype cannot represent the answer")
    error, cause = "distance(got, expected)", "wrong gradient"
    return measure(
        error, mark, cause, sensitivity=terms, got=got, expected=exact, what="the gradient"
    )


@check("cosmos-nan-at-zero", "scalarizer", core=True)
def nan_at_zero(trial: CosmosTrial) -> Verdict | None:
    """All-zero values give nan for any λ > 0."""
    return trial.nan_at_zero()


@check("cosmos-lambda-zero", "scalarizer", core=True)
def lambda_zero(trial: CosmosTrial) -> Verdict | None:
    """With λ = 0 the value is the plain weighted sum, also where all values are zero."""
    case = trial.case
    if case.lambda_ or not trial.defined:
        return None
    weights = 1 / case.size if case.weights is None else case.weights
    total = math.fsum((weights * case.values).ravel().tolist())
    return trial.judge_value(trial.got.value, total, "not the weighted sum")


@check("cosmos-aligned", "scalarizer")
def aligned(trial: CosmosTrial) -> Verdict | None:
    """Values equal to the weights have a cosine of 1, and so give r·r − λ."""
    case = trial.case
    if not trial.defined or case.weights is None or not 1e-2 < norm(case.weights) < 1e2:
        return None
    square = norm(case.weights) ** 2
    got, terms = trial.evaluate(trial.interpreter, case.weights).value, square + case.lambda_
    cause, right = "the cosine is not 1", square - case.lambda_
    return measure(ERROR, trial.mark(terms), cause, sensitivity=terms, got=got, expected=right)


@check("cosmos-gradcheck", "scalarizer")
def gradcheck(trial: CosmosTrial) -> Verdict | None:
    """In float64, the gradient matches a central difference of the target's own values."""
    case, length = trial.case, norm(trial.case.values)
    if not trial.defined or case.dtype != "float64" or not 1e-3 < length < 1e3:
        return None
    rng, step, interpreter = case.rng("difference"), 1e-5, trial.interpreter
    move = np.array([rng.uniform(-1, 1) for _ in range(case.size)]).reshape(case.values.shape)
    move = np.asarray(move * (step * length / norm(move)))
    ahead = trial.evaluate(interpreter, np.asarray(case.values + move)).value
    interpreter.do(f"ahead = {ahead.source.code}", **ahead.source.values)
    behind = trial.evaluate(interpreter, np.asarray(case.values - move)).value
    expected = interpreter.read(f"(ahead - {behind.source.code}) / 2", **behind.source.values)
    got = trial.got.gradient.map("float($it @ $move)", move=move.ravel())
    slope = norm(trial.expected.gradient_terms) * norm(move)
    return measure(
        ERROR,
        tolerances.difference_mark(step) * slope or 5e-324,
        "the gradient is not that of the value",
        sensitivity=slope + trial.expected.value_terms,
        got=got,
        expected=expected,
        what="the change of the value along a small move, by the gradient",
    )


@check("cosmos-shape", "scalarizer")
def any_shape(trial: CosmosTrial) -> Verdict | None:
    """The same numbers in another shape give the same value."""
    case = trial.case
    if not trial.defined:
        return None
    shape = (-1,) if case.values.ndim != 1 else (1, -1, 1) if case.size % 2 else (2, -1)
    other = case.rearranged(lambda numbers: numbers.reshape(shape))
    return trial.repeats(trial.build(other.weights), other.values, "the shape matters")


@check("cosmos-permutation", "scalarizer")
def permutation(trial: CosmosTrial) -> Verdict | None:
    """Permuting the values with their weights changes nothing; under the default weights, neither
    does permuting the values alone."""
    if not trial.defined or trial.case.size < 2:
        return None
    other = trial.case.rearranged(lambda numbers: np.roll(numbers, 1))
    return trial.repeats(trial.build(other.weights), other.values, "the order matters")


@check("cosmos-reassign", "scalarizer")
def reassign(trial: CosmosTrial) -> Verdict | None:
    """Weights assigned between calls take effect, and default weights fit each call's shape."""
    case = trial.case
    if not trial.defined:
        return None
    other = np.arange(1.0, case.size + (2 if trial.target.claim.takes(case.size + 1) else 0))
    interpreter = trial.build(None if case.weights is None else other)
    trial.evaluate(interpreter, other)
    if case.weights is not None:
        if not interpreter.read("hasattr(instance, 'weights')").value:
            return skip("the target has no `weights` to reassign")
        interpreter.do("instance.weights = $weights", weights=trial.tensor(case.weights))
    return trial.repeats(interpreter, case.values, "earlier weights are kept")


_SAVES = (
    "isinstance(instance, torch.nn.Module) and bool(instance.state_dict() or [*instance.buffers()])"
)
_RESTORE = f"""source, file = instance, io.BytesIO()
torch.save(source.state_dict(), file)
{BUILD}
instance.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))"""


@check("cosmos-module", "scalarizer")
def module(trial: CosmosTrial) -> Verdict | None:
    """The weights of a module go with its `state_dict` and follow its `.to()`."""
    case = trial.case
    if not trial.defined or case.weights is None or case.values.ndim < 2:
        return None
    interpreter = trial.build(case.weights)
    if not interpreter.read(_SAVES).value:
        return skip("the target keeps no weights in a `state_dict`")
    interpreter.do(_RESTORE, lambda_=case.lambda_, weights=trial.tensor(np.ones(case.values.shape)))
    saved = trial.repeats(interpreter, case.values, "the weights are not saved")
    other = "torch.float32" if case.dtype == "float64" else "torch.float64"
    interpreter.do(f"source.to({other})")
    got = interpreter.read(f"str(getattr(getattr(source, 'weights', None), 'dtype', {other}))")
    follows = require("got == expected", "the weights ignore .to()", got=got, expected=other)
    return worst([saved._replace(error=math.inf), follows])


_LOAD = """held = $weights * 2
instance, other = target(lambda_=$lambda_), target(lambda_=$lambda_, weights=held)
state = target(lambda_=$lambda_, weights=$weights).state_dict()
other.load_state_dict(target(lambda_=$lambda_).state_dict(), strict=False)
other.load_state_dict(state)
instance.load_state_dict(state)
listed = target(lambda_=$lambda_, weights=held.div(2).tolist())
whole = target(lambda_=$lambda_, weights=torch.ones(2, dtype=torch.int64))
narrow = target(lambda_=$lambda_, weights=held.float())
narrow.load_state_dict(state)
state["weights"].zero_()"""
_FLUSHING = """torch.set_flush_denormal(True)
try:
    output = instance(values)
finally:
    torch.set_flush_denormal(False)"""

_EXTREMES = (
    (-1030, 0, _FLUSHING),
    (-600, 0, "output = torch.func.vmap(instance)(values[None])[0]"),
    *((*powers, "output = instance(values)") for powers in ((-600, 0), (600, -600), (0, -600))),
)
"""The powers of two on the losses and on the weights, and the call."""


@check("cosmos-promise", "scalarizer")
def promise(trial: CosmosTrial) -> Verdict | None:
    """`pcd.COSMOS` is right for float64 numbers whose squares are out of range, and for subnormal
    losses while the CPU flushes those. It refuses weights that are nan or all zero, and loads
    weights without sharing or overwriting a tensor. Other targets are not held to this."""
    case, weights = trial.case, trial.case.weights
    if not (trial.target.strict and trial.defined and case.lambda_) or weights is None:
        return None
    if case.dtype != "float64" or not 1e-3 < norm(case.values) * norm(weights) < 1e3:
        return None
    verdicts = []
    for power, of_weights, code in _EXTREMES:
        values = np.ldexp(case.values / norm(case.values), power)
        interpreter = trial.build(scaled := np.asarray(np.ldexp(weights, of_weights)))
        interpreter.do("values = $values", values=trial.tensor(np.asarray(values)))
        interpreter.do(code)
        exact = exact_cosmos(values, scaled, case.lambda_)
        seen = {"got": interpreter.read("float(output)"), "expected": exact.value}
        limit, cause = trial.mark(exact.value_terms), "wrong value at an extreme scale"
        verdicts.append(measure(ERROR, limit, cause, sensitivity=1.0, **seen))
    attempts = {f"weights of {x}": trial.refuses(np.full(weights.shape, x)) for x in (0.0, np.nan)}
    verdicts.append(all_refused(attempts, "bad weights are accepted"))
    interpreter = Interpreter(trial.target)
    interpreter.do(_LOAD, lambda_=case.lambda_, weights=trial.tensor(weights))
    got = interpreter.read(
        "to_array(torch.stack([held / 2, other.weights, instance.weights, listed.weights]))"
    )
    cause, what = "loading shares or overwrites a tensor", "the given and the loaded weights"
    same = np.stack([weights] * 4)
    verdicts.append(require("equal(got, expected)", cause, got=got, expected=same, what=what))
    dtypes = interpreter.read("str([whole.weights.dtype, narrow.weights.dtype])")
    right, cause = "[torch.float64, torch.float32]", "the weights have another dtype"
    return worst([*verdicts, require("got == expected", cause, got=dtypes, expected=right)])


@check("bad-settings", "scalarizer")
def bad_settings(trial: CosmosTrial) -> Verdict | None:
    if trial.stopped or trial.case.lambda_:
        return None
    weights, bad = trial.case.weights, (-0.01, math.nan, math.inf)
    verdict = validates({f"lambda_={one}": trial.refuses(weights, lambda_=one) for one in bad})
    if verdict.outcome != "pass":
        return verdict
    refused = trial.refuses(weights, "target(weights=$weights)")
    return all_refused({"no lambda_": refused}, "a bad setting is accepted")


@check("cosmos-shape-mismatch", "scalarizer")
def shape_mismatch(trial: CosmosTrial) -> Verdict | None:
    """Weights of another shape than the values are refused, even where they would broadcast."""
    case = trial.case
    if not trial.defined or case.weights is None or case.values.ndim != 1 or case.size < 2:
        return None
    code, values = f"{BUILD}\n{EVALUATE}", trial.tensor(case.values)
    attempts = {
        str(one.shape): trial.refuses(one, code, values=values, flaw=flaw_of)
        for one in (case.weights[:, None], case.weights[None], case.weights[:1])
    }
    verdict = all_refused(attempts, "weights of another shape are accepted")
    if verdict.failed and not trial.refuses(case.weights, lambda_=-1.0).value:
        return skip("the target does not validate its settings")
    return verdict
