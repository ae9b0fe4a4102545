"""The passes over the rows: every length, layout and dtype, on the kernels and on torch."""

import numpy as np
import pytest
import torch

import pcd
from pcd.backends import PortablePCD
from pcd_reference import ExactPCD

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
paths = pytest.mark.parametrize("kind", [pcd.PCD, PortablePCD])
dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def random_rows(m, n, dtype=torch.float64):
    return torch.tensor(np.random.default_rng([m, n]).normal(size=(m, n))).to(dtype)


def assert_as_promised(module, rows, floor=1e-11):
    exact = ExactPCD(module.tau, module.beta, module.eps).step(rows.double().numpy())
    output, scale = module(rows), np.abs(exact.output).max()
    assert (module.last_step.status, output.dtype) == (exact.status, rows.dtype)
    error = np.linalg.norm((output.double().numpy() - exact.output) / scale)
    assert error <= (torch.finfo(rows.dtype).eps + floor) * np.linalg.norm(exact.output / scale)


@paths
@dtypes
@pytest.mark.parametrize(
    "shape", [(2, 1), (3, 31), (4, 32), (5, 33), (9, 129), (6, 1023), (3, 1025), (3, 100_003)]
)
def test_every_length_of_row(kind, dtype, shape):
    assert_as_promised(kind(0.5), random_rows(*shape, dtype))


@paths
@pytest.mark.parametrize(("dtype", "angle"), [(torch.float64, 3e-6), (torch.float32, 1e-5)])
@pytest.mark.parametrize("n", [5, 70_001])
def test_a_thin_wedge_with_a_short_direction_is_still_exact(kind, dtype, angle, n):
    a, b = random_rows(2, n)
    assert_as_promised(kind(1e-8), torch.stack([-b, a, angle * b - a]).to(dtype))


@paths
@pytest.mark.parametrize("sizes", [(1e200, 1e-200, 1), (1e-200, 1e200, 1e-310), (1e305, 1, 1e305)])
def test_float64_rows_whose_squares_are_out_of_range(kind, sizes):
    rows = random_rows(3, 2100) * torch.tensor(sizes, dtype=torch.float64)[:, None]
    assert_as_promised(kind(0.5, eps=0.0), rows)


def test_nearly_parallel_demands_are_not_rounded():
    a, b = random_rows(2, 4)
    assert_as_promised(pcd.PCD(1e-8), torch.stack([-a - 5e-13 * b, a, a + 1e-12 * b]), floor=1e-6)


@paths
def test_a_half_precision_direction_within_rounding_of_zero_is_zero(kind):
    module = kind(0.0)
    assert not module(torch.tensor([[1.0, 0.003], [-1.0, 0.0]]).bfloat16()).any()
    assert module.last_step.status == "zero_direction"


@paths
@dtypes
def test_the_fallback_is_the_primary_bit_for_bit(kind, dtype):
    limits = torch.finfo(dtype)
    primary = [-0.0, limits.max, limits.smallest_normal * limits.eps, 1 / 3]
    rows = torch.tensor([primary, [1, 0, 0, 0], [-1, 0, 0, 0]], dtype=dtype)
    assert torch.equal(kind()(rows).view(torch.uint8), rows[0].view(torch.uint8))


@paths
@dtypes
def test_views_give_the_same_bits_and_are_left_alone(kind, dtype):
    rows = random_rows(5, 2500, dtype)
    expected = kind(0.5)(rows)
    for view in (
        rows.T.contiguous().T,
        rows.repeat_interleave(3, 1)[:, 1::3],
        rows.repeat_interleave(2, 0)[1::2],
        rows.clone().requires_grad_(),
    ):
        output = kind(0.5)(view)
        assert torch.equal(output, expected)
        assert not output.requires_grad
        assert torch.equal(view, rows)


def test_lazy_and_expanded_tensors():
    rows = random_rows(3, 40)
    negated = torch.complex(rows, -rows).conj().imag
    assert negated.is_neg()
    assert_as_promised(pcd.PCD(0.5), rows[0].expand(3, 40))
    for form in (negated, torch.nn.Parameter(rows)):
        torch.testing.assert_close(pcd.PCD(0.5)(form), pcd.PCD(0.5)(rows), rtol=1e-12, atol=1e-14)


@paths
@dtypes
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("column", [0, 1500, 2050])
def test_one_bad_entry_anywhere_is_found(kind, dtype, bad, column):
    rows = random_rows(6, 2051, dtype)
    rows[5, column] = bad
    module = kind()
    assert module(rows).isnan().all()
    assert module.state_dict()["count"] == 0
