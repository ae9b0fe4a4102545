"""`PCD` and `PCDWeighting` as modules: settings, state, diagnostics and refusals."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import pcd
from pcd.backends import PortablePCD
from pcd_reference import ExactPCD

DATA = Path(__file__).parent / "data"
both = pytest.mark.parametrize("kind", [pcd.PCD, pcd.PCDWeighting])


def jacobian(seed, m=3):
    return torch.tensor(np.random.default_rng(seed).normal(size=(m, 4)) * (1 + seed))


def call(module, rows):
    if isinstance(module, pcd.PCDWeighting):
        return module(rows @ rows.T) @ rows
    return module(rows)


def warmed(kind):
    module = kind(0.4, 0.9)
    for seed in range(3):
        call(module, jacobian(seed))
    return module


def through_state_dict(module):
    file = io.BytesIO()
    torch.save(torch.nn.Sequential(module).state_dict(), file)
    fresh = type(module)(0.4, 0.9)
    file.seek(0)
    torch.nn.Sequential(fresh).load_state_dict(torch.load(file, weights_only=True))
    return fresh


@both
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda module: pickle.loads(pickle.dumps(module)),
        lambda module: copy.deepcopy(module).half().to(torch.bfloat16),
        through_state_dict,
    ],
)
def test_a_copy_continues_bit_for_bit(kind, duplicate):
    module = warmed(kind)
    other = duplicate(module)
    for seed in (5, 6):
        assert torch.equal(call(other, jacobian(seed)), call(module, jacobian(seed)))


def test_a_version_1_state_dict_opens():
    module = pcd.PCD(0.4, 0.9)
    module.load_state_dict(torch.load(DATA / "state-v1.pt", weights_only=True))
    torch.testing.assert_close(
        module(jacobian(5)), warmed(pcd.PCD)(jacobian(5)), rtol=1e-12, atol=0
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": torch.tensor(2)}, "version 2"),
        ({"count": torch.tensor(-1)}, "count -1"),
        ({"mantissa": torch.ones(3).half()}, "torch.float64"),
        ({"mantissa": torch.full((3,), torch.nan, dtype=torch.float64)}, "nan"),
        ({"exponent": torch.tensor([1])}, "3 mantissas but 1 exponents"),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(change, cause):
    module = warmed(pcd.PCD)
    with pytest.raises(RuntimeError, match=cause):
        module.load_state_dict({**module.state_dict(), **change})
    assert torch.equal(module(jacobian(5)), warmed(pcd.PCD)(jacobian(5)))


@both
@pytest.mark.parametrize(
    ("argument", "error", "cause"),
    [
        (torch.ones(3), ValueError, "shape"),
        (torch.ones(3, 3, 3), ValueError, "shape"),
        (torch.eye(3, dtype=torch.int64), TypeError, "int64"),
        (torch.eye(3).to_sparse(), TypeError, "dense"),
        (np.eye(3), TypeError, "ndarray"),
        (torch.eye(4), ValueError, "tau has length 2"),
        (torch.ones(1, 1).expand(10**5, 10**5), ValueError, "limit"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(kind, argument, error, cause):
    module = warmed(kind)
    module.tau = [0.4, 0.4]
    with pytest.raises(error, match=cause):
        module(argument)
    assert torch.equal(call(module, jacobian(5)), call(warmed(kind), jacobian(5)))


def test_a_matrix_that_is_no_gramian_changes_nothing():
    module = warmed(pcd.PCDWeighting)
    with pytest.raises(ValueError, match="not a Gramian"):
        module(-torch.eye(2))
    assert torch.equal(call(module, jacobian(5)), call(warmed(pcd.PCDWeighting), jacobian(5)))


@both
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("tau", value) for value in (-0.1, 1.1, np.nan, [0.1, 2], [[0.1]], None, "0.1")],
        *[("beta", value) for value in (-0.1, 1.0, np.nan, [0.5])],
        *[("eps", value) for value in (-1e-9, np.inf, np.nan)],
        *[("primary", value) for value in (-1, 0.5, True)],
    ],
)
def test_bad_settings_are_refused(kind, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        kind(**{name: value})
    module = kind()
    with pytest.raises((TypeError, ValueError), match=name):
        setattr(module, name, value)
    assert repr(module) == f"{kind.__name__}(tau=0.02, beta=0.999, eps=1e-08)"


def test_repr_and_str():
    module = pcd.PCD(torch.tensor([0.5, 0.25]), primary=2)
    assert repr(module) == "PCD(tau=(0.5, 0.25), beta=0.999, eps=1e-08, primary=2)"
    assert str(module) == "PCD"


@both
def test_the_primary_must_be_a_row(kind):
    with pytest.raises(ValueError, match="primary is 3, but there are 3"):
        call(kind(primary=3), jacobian(0))


@both
@pytest.mark.parametrize("primary", range(4))
def test_last_step_matches_the_reference(kind, primary):
    tau = [0.2, 0.9, 0.5]
    module, reference = kind(tau, 0.9, primary=primary), ExactPCD(tau, 0.9, primary=primary)
    assert module.last_step is None
    for seed in range(4):
        rows = jacobian(seed, m=4)
        output, exact = call(module, rows), reference.step(rows.numpy())
        step = module.last_step
        assert (step.status, step.count, step.primary) == ("optimal", seed + 1, primary)
        np.testing.assert_allclose(output, exact.output, rtol=1e-9)
        for name in ("multipliers", "active", "norms", "scales", "progress"):
            np.testing.assert_allclose(getattr(step, name), getattr(exact, name), rtol=1e-9)
        np.testing.assert_allclose(step.cosines, torch.cosine_similarity(rows, rows[[primary]]))
        np.testing.assert_array_equal(step.tau, np.insert(tau, primary, np.nan))


@both
@pytest.mark.parametrize(
    ("rows", "tau", "status", "output"),
    [
        ([[1, np.inf], [1, 0]], 0.02, "non_finite", [np.nan, np.nan]),
        ([[0, 0], [1, 0]], 0.02, "zero_primary", [0, 0]),
        ([[0, 3], [1, 0], [-2, 0]], 0.02, "infeasible", [0, 3]),
        ([[1, 3], [-2, -6]], 0.0, "zero_direction", [0, 0]),
        ([[1, 3]], 0.02, "optimal", [1, 3]),
        (np.empty((0, 2)), 0.02, "zero_primary", [0, 0]),
        (np.empty((2, 0)), 0.02, "zero_primary", []),
    ],
)
def test_special_cases(kind, rows, tau, status, output):
    module = kind(tau)
    np.testing.assert_array_equal(call(module, torch.tensor(rows, dtype=torch.float32)), output)
    assert module.last_step.status == status
    assert module.last_step.as_dict()[f"status/{status}"] == 1.0


@both
def test_inside_a_compiled_function(kind):
    module = warmed(kind)
    compiled = torch.compile(lambda rows: call(module, rows * 2) + 1, backend="eager")
    expected = warmed(kind)
    for seed in (5, 6):
        assert torch.equal(compiled(jacobian(seed)), call(expected, jacobian(seed) * 2) + 1)


def test_a_setting_may_be_assigned_as_a_parameter_but_not_beyond_float64():
    aggregator = pcd.PCD()
    aggregator.tau = torch.nn.Parameter(torch.tensor([0.25, 0.5]))
    assert aggregator.tau == (0.25, 0.5) and not list(aggregator.parameters())
    with pytest.raises(ValueError, match="eps is too large"):
        aggregator.eps = 10**400


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("aggregator", [pcd.PCD, PortablePCD])
def test_the_fallback_is_a_copy_with_the_sign_of_zero(aggregator, dtype):
    jacobian = torch.tensor([[-0.0, 2], [1, 0], [-1, 0]], dtype=dtype)
    output = aggregator()(jacobian)
    assert torch.equal(output.view(torch.uint8), jacobian[0].view(torch.uint8))
    assert output.data_ptr() != jacobian.data_ptr()


def test_no_rows_reset_the_average_and_a_used_object_loads_a_state():
    used, fresh = pcd.PCD(0.5), pcd.PCD(0.5)
    rows = torch.tensor([[1.0, 0], [0, 100]])
    used(rows), used(rows[:0])
    assert torch.equal(used(torch.eye(2)), fresh(torch.eye(2)))
    used(rows)
    used.load_state_dict(fresh.state_dict())
    assert torch.equal(used(torch.eye(2)), fresh(torch.eye(2)))
