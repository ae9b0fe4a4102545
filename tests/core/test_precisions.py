"""Float64, double-double and exact: which one a step needs, and the parts of the last two."""

import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from queue import SimpleQueue

import numpy as np
import pytest
import torch
from flint import fmpq, fmpz_mat

import pcd
from pcd._backends import Piece, Rows, digits
from pcd._backends.twins import find_twins
from pcd._solver import exact
from pcd._step import Settings, State, take_step
from pcd_reference import ExactPCD, Problem, farkas_residuals, solve_exact

exactly = np.frompyfunc(Fraction, 1, 1)
P, A, B, C = np.random.default_rng(0).normal(size=(4, 50))
G = A.astype(np.float32).astype(np.float64)
#: Two wedges of 1e-30 and 1e-200 rad, which leave only the last axis of the primary.
WEDGES = np.array(
    [
        [0.3, -2, -0.7, -1, 0.5],
        *([1, 0, 0, 0, 0], [-3, 1e-30, 0, 0, 0], [0, 0, 5, 0, 0], [0, 0, -1, 1e-200, 0]),
    ]
)


def whole(rows, **options):
    rows = torch.as_tensor(rows)
    return Rows(len(rows), [Piece(rows.unbind(), torch.empty_like(rows[0]))], **options)


def assert_right(step, output, rows, tau, unit=2.0**-53):
    right = ExactPCD(tau, eps=0.0).step(rows)
    scale = np.abs(rows[0]).max()
    error = np.linalg.norm((output - right.output) / scale)
    assert step.status == right.status
    assert error <= (2 * unit + 1e-11) * np.linalg.norm(rows[0] / scale)
    return right


STEPS = {
    "ordinary": ([P, A - P, B], 0.5, "float64", "float64"),
    "no shared parameters": ([[1, -1, 0], [0, 1, 0], [0, 0, 1]], 0.0, "float64", "float64"),
    "opposite": ([P, A, -A], 0.5, "float64", "float64"),
    "a duplicated loss": ([P, A - P, A - P], 0.02, "float32", "double-double"),
    "a loss and three times it": ([P, A - P, 3 * (A - P)], 0.0, "float64", "double-double"),
    "a sum of two losses": ([-A - B + C / 9, A, B, A + B], 0.0, "float64", "double-double"),
    "an exact multiple": ([[-1, -1, 1], [1, 2, 0], [3, 6, 0]], 0.0, "float64", "double-double"),
    "an exact sum": (
        [[-1, -1, 1], [1, 0, 0], [0, 1, 0], [1, 1, 0]],
        0.0,
        "float64",
        "double-double",
    ),
    "hemmed in": ([[1, 2], [1, 0], [-3, 0], [0, 1], [0, -3]], 0.0, "float64", "double-double"),
    "nearly stationary": ([1e-6 * B - A, A], 0.0, "float64", "double-double"),
    "stationary": ([-A - B, A, B], 0.0, "float32", "double-double"),
    "equalities": ([P, A, -A, B, -4 * B, C, -C / 2], 0.0, "float64", "double-double"),
    "close equalities": ([P, A, -A, A + B / 1e6, -A - B / 1e6], 0.0, "float64", "double-double"),
    "g and −3g": (
        [P - 1e7 * (3.0 * G + np.float32(-3.0 * G)), G, -3.0 * G],
        0.0,
        "float32",
        "double-double",
    ),
    "an equality in whole numbers": ([[1, 2], [3, 1], [-9, -3]], 0.0, "float64", "exact"),
    "thin wedges": (WEDGES, 0.0, "float64", "exact"),
    "huge and tiny": (
        WEDGES * [[1e-300], [1e300], [1e-250], [1], [1e200]],
        0.0,
        "float64",
        "exact",
    ),
    "a demand beside them": ([*WEDGES, [0, 1, 0, 0, -1]], [0, 0, 0, 0, 0.5], "float64", "exact"),
    "a demand against them": ([*WEDGES, [0, -1, 0, 0, 0]], [0, 0, 0, 0, 0.5], "float64", "exact"),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_takes_no_more_precision_than_it_needs(name):
    rows, tau, dtype, precision = STEPS[name]
    rows, module = np.array(rows, dtype), pcd.PCD(tau, eps=0.0)
    output, step = module(torch.tensor(rows)).numpy(), module.last_step
    if name == "stationary":
        assert step.status == "zero_direction"
    else:
        assert_right(step, output, rows.astype(float), tau, np.finfo(dtype).eps / 2)
    assert step.precision == precision


@pytest.mark.parametrize("seed", range(10))
def test_float64_serves_where_constraints_come_and_go(seed):
    rows = np.random.default_rng(seed).normal(size=(20, 8))
    rows[:, 0] = np.r_[-9, abs(rows[1:, 0]) + 0.3]
    module = pcd.PCD(0.5, eps=0.0)
    output = module(torch.tensor(rows).float()).numpy()
    assert_right(module.last_step, output, rows.astype("f").astype(float), 0.5, 2.0**-24)
    assert module.last_step.precision == "float64"


@pytest.mark.parametrize("size", [1.0, 1e-3])
def test_the_exact_solve_fills_in_the_diagnostics(size):
    rows, tau = np.array([*WEDGES, [0, 1, 0, 0, -2], [0] * 5]), [0, 0, 0, 0, 0.5, 0.5]
    rows[0] *= size
    module, right = pcd.PCD(tau, eps=1e-2), ExactPCD(tau, eps=1e-2).step(rows)
    module(torch.tensor(rows))
    step, units = module.last_step, rows[:-1] / right.norms[:-1, None]
    assert step.precision == "exact"
    np.testing.assert_allclose(step.multipliers, right.multipliers, rtol=1e-12)
    np.testing.assert_allclose(step.progress, right.progress, atol=1e-12)
    cosines = units @ right.output / right.norms[0]
    np.testing.assert_allclose(step.update_cosines, [*cosines, 0], atol=1e-12)


@pytest.mark.parametrize("size", [1.0, 1e-3])
@pytest.mark.parametrize("tau", [1e-9, 0.5])
@pytest.mark.parametrize(
    ("gap", "status"), [(0, "infeasible"), (2e-7, "infeasible"), (3e-7, "optimal")]
)
def test_the_exact_solve_has_the_same_resolution(gap, status, tau, size):
    # The wedge shuts the second axis, so the last row's own margin is its gap.
    rows = np.array([[size, -size, size], [1, 0, 0], [-1, 1e-30, 0], [0, -3, 3 * gap]])
    module = pcd.PCD([0, 0, tau], eps=1.0)
    output, step = module(torch.tensor(rows)).numpy(), module.last_step
    assert (step.status, step.precision) == (status, "exact")
    if status == "infeasible":
        assert np.array_equal(output, rows[0])
        np.testing.assert_allclose(step.update_cosines, step.cosines)
        assert farkas_residuals(Problem(rows), step.certificate).cancellation < 1e-15
        assert step.certificate @ step.norms == pytest.approx(1.0) and step.certificate[3] > 0


@pytest.mark.parametrize("size", [1.0, 1e-3])
@pytest.mark.parametrize("rest", [[], [[0, 0, 1, 0], [0, 0, -3, 1e-30]]])
@pytest.mark.parametrize(
    ("sliver", "demand", "status"),
    [
        *((5e-13, 0.0, "zero_direction"), (2e-12, 0.0, "optimal")),
        *((5e-13, 2e-13, "zero_direction"), (0.0, 2e-12, "optimal")),
    ],
)
def test_a_direction_is_zero_by_its_length_beside_the_primary(sliver, demand, status, rest, size):
    rows = np.array([[size * sliver, -size, 0, 0], [0, 1e3, 0, 0], [1e3, 0, 0, 0], *rest])
    lead = size / math.hypot(size, 1.0)
    module = pcd.PCD([0, demand * lead] + [0] * len(rest), eps=1.0)
    output = module(torch.tensor(rows))
    assert (module.last_step.status, bool(output.any())) == (status, status == "optimal")
    assert module.last_step.update_cosines.any() == output.any()


@pytest.mark.parametrize("rest", [[], [[0, 0, 1, 0], [0, 0, -3, 1e-30]]])
@pytest.mark.parametrize(("demand", "status"), [(4e-10, "zero_direction"), (6e-10, "optimal")])
@pytest.mark.parametrize("size", [1.0, 1e-3])
def test_a_demand_keeps_a_short_direction_from_being_zero(size, demand, status, rest):
    rows = torch.tensor([[0, -size, 0, -size * bool(rest)], [0, 1e3, 0, 0], *rest])
    lead = (norm := float(rows[0].norm())) / math.hypot(norm, 1.0)
    module = pcd.PCD([demand * lead] + [0] * len(rest), eps=1.0)
    module(rows)
    assert module.last_step.status == status


@pytest.mark.parametrize("resolution", [3e-4, 0.04])
@pytest.mark.parametrize("rest", [[], [[0, 0, 1, 0], [0, 0, -3, 1e-30]]])
@pytest.mark.parametrize(("share", "status"), [(0.95, "infeasible"), (1.55, "optimal")])
def test_a_trainers_resolution_moves_the_verdict_and_nothing_else(share, status, rest, resolution):
    width = share * resolution
    side = math.sqrt(1 - width**2)
    rows = np.array([[1, -1, 1, -1], [side, width, 0, 0], [-side, width, 0, 0], *rest])
    tau, given = [0.1, 0.1] + [0] * len(rest), whole(rows)
    settings = Settings.of(tau, 0.9, 0.0, 0)._replace(resolution=resolution)
    step = take_step(settings, State.fresh(), given).step
    assert step.status == status
    if status == "optimal":
        assert_right(step, given.pieces[0].output.numpy(), rows, tau)


def test_the_exact_solve_keeps_every_digit_of_nearly_parallel_demands():
    rows = np.zeros((5, 4))
    rows[:3, :2], rows[:, 2:] = (
        [[-1, 0], [1, 0], [1, 1e-7]],
        [[0, -1], *[[0, 0]] * 2, [1, 0], [-1, 1e-30]],
    )
    module, right = (
        pcd.PCD([0.3, 0.3, 0, 0], eps=1.0),
        ExactPCD([0.3, 0.3, 0, 0], eps=1.0).step(rows),
    )
    np.testing.assert_allclose(module(torch.tensor(rows)), right.output, 0, 1e-13)
    assert module.last_step.precision == "exact" and right.active[1:].all()


def test_multipliers_beyond_float64_still_give_a_certificate_and_a_direction():
    rows = np.array([[1, -1, 1], [1e200, 0, 0], [-1e200, 1e-200, 0], [0, -1, 0]])
    module = pcd.PCD([0, 0, 0.5])
    module(torch.tensor(rows))
    np.testing.assert_allclose(module.last_step.certificate, [0, 5e-201, 5e-201, 0])
    module = pcd.PCD(0.0)
    np.testing.assert_allclose(module(torch.tensor(rows[:3])), [0, 0, math.sqrt(3)], 0, 1e-15)
    assert module.last_step.multipliers.tolist() == [1, math.inf, math.inf]


def on_two_ranks(work):
    """Return what `work(rank, gather)` gives in each of two threads."""
    inboxes = SimpleQueue(), SimpleQueue()

    def run(rank):
        def gather(vector):
            inboxes[1 - rank].put(vector.clone())
            theirs = inboxes[rank].get()
            assert theirs is not None, "the other rank has left"
            return torch.stack([theirs, vector] if rank else [vector, theirs])

        try:
            return work(rank, gather)
        finally:
            inboxes[1 - rank].put(None)

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(run, 1)
        return run(0), other.result()


@pytest.mark.parametrize("split", [0, 1, 3])
@pytest.mark.parametrize("name", ["thin wedges", "huge and tiny", "equalities"])
def test_sharded_rows_give_the_same_step(name, split):
    rows, tau, _, precision = STEPS[name]
    rows = torch.tensor(np.array(rows))

    def work(rank, gather):
        # The last column is on both ranks, and only the first counts it.
        own = rows[:, split:-1] if rank else rows[:, :split]
        pieces = [Piece(own.contiguous().unbind(), torch.empty_like(own[0]))]
        pieces.append(Piece(rows[:, -1:].unbind(), torch.empty_like(rows[0, -1:]), 1, not rank))
        given = Rows(len(rows), pieces, gather=gather)
        step = take_step(Settings.of(tau, 0.9, 0.0, 0), State.fresh(), given, shift=3, factor=4.0)
        return step.step, [piece.output / 4 for piece in pieces]

    (first, (left, last)), (second, (right, copy)) = on_two_ranks(work)
    assert first.precision == second.precision == precision and torch.equal(last, copy)
    np.testing.assert_allclose(first.norms, [8 * math.hypot(*row) for row in rows.tolist()])
    assert_right(first, torch.cat([left, right, last]).numpy(), rows.numpy(), tau)


def test_twins_are_secondaries_whose_every_entry_agrees():
    hidden = np.r_[A[:-1], 1e-40]
    a = np.r_[A[:-1], 0.0]
    rows = whole(np.array([B, a, 0 * a, a, -a / 8, 3 * a, hidden, 2.0**100 * a, B, -B, 0 * a]))
    twins = find_twins(rows, rows.gramian(True), 1)
    assert twins.tolist() == [0, 1, 2, 3, 3, 5, 6, 3, 0, 0, 10]


def test_a_ratio_that_no_float_holds_is_left_to_the_exact_solve():
    rows = whole(np.array([P, 2.0**-600 * A, -(2.0**600) * A]))
    assert find_twins(rows, rows.gramian(True), 0).tolist() == [0, 1, 2]


def test_twins_are_found_at_any_scale_and_never_by_underflow():
    rows = whole(np.array([[1, 1], [1e-200, 0], [-1e-200 * 2**120, 0], [2e-200, 5e-324]]))
    assert find_twins(rows, rows.gramian(True), 0).tolist() == [0, 1, 1, 3]
    rows = whole(np.array([[1, 1], [2e-200, 5e-324], [1e-200, 0]]))
    assert find_twins(rows, rows.gramian(True), 0).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("parts", "twin"), [((None, None), 1), ((0, None), 1), ((None, 1e-30), 2)])
def test_twins_must_agree_in_every_piece_and_on_every_rank(parts, twin):
    rows = torch.tensor(np.array([P, A, -A]))
    tail = [None, *(None if x is None else torch.tensor([float(x)]) for x in parts)]
    pieces = [Piece(rows.unbind(), torch.empty_like(rows[0])), Piece(tail, torch.empty(1))]

    def work(rank, gather):
        given = Rows(3, pieces[rank : rank + 1] if gather else pieces, gather=gather)
        return find_twins(given, given.gramian(True), 0)[2]

    assert (work(0, None), *on_two_ranks(work)) == (twin,) * 3


def wide_rows(dtype):
    """Entries from the whole range of a dtype, with a row of zeros."""
    rng, limits = np.random.default_rng(1), torch.finfo(dtype)
    span = math.log10(limits.smallest_normal * limits.eps), math.log10(limits.max) - 2
    rows = rng.normal(size=(4, 300)) * 10 ** rng.uniform(*span, (4, 300))
    rows[2], rows[3] = 0.0, limits.smallest_normal * limits.eps * rng.integers(-9, 9, 300)
    return torch.tensor(rows).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_the_exact_gramian_has_no_error(dtype):
    rows = whole(entries := wide_rows(dtype))
    true = (numbers := exactly(entries.double().numpy())) @ numbers.T
    tops, two = digits.tops_of(rows.gramian(True)), Fraction(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(digits, "CHUNK_ENTRIES", 0)
        levels = digits.gramian(rows, tops)
    assert np.abs(levels).max() < 2**40
    got = sum(x.astype(object) * two ** (-16 * (k + 2)) for k, x in enumerate(levels))
    assert (got * np.outer(*[[two ** int(top) for top in tops]] * 2) == true).all()


@pytest.mark.parametrize("double_double", [False, True])
@pytest.mark.parametrize("n", [1, 1024, 300_001])
def test_rounding_errors_that_all_agree_stay_within_the_stated_bound(double_double, n):
    entries = np.random.default_rng(n).uniform(1, 2, 12)
    high, low, _, error = whole(entries[:, None].repeat(n, 1)).gramian(double_double)
    got = exactly(high) + exactly(low)
    assert np.tril(abs(got / (n * np.outer(*[exactly(entries)] * 2)) - 1)).max() <= error
    assert error < (2.0**-90 if double_double else 2.0**-45)


def test_the_exact_sum_survives_weights_that_cancel_by_hundreds_of_digits():
    rows = whole(np.array([[1.1, 0, 0.3], [0, 0, 0], [-1.1, 1e-250, -0.3], [0.5, 0, 0.25]]))
    tops, huge = np.array([2, 1, 2, 1]), 10**250 << digits.WEIGHT_BITS
    digits.weighted_sum(rows, tops, [huge, 0, huge, 1 << digits.WEIGHT_BITS], 5, 3.0)
    np.testing.assert_allclose(rows.pieces[0].output, [24, 24, 12], rtol=1e-15)


@pytest.mark.parametrize("square", [fmpq(2), fmpq(1, 3) ** 501, fmpq(7) ** 333, fmpq()])
def test_a_root_has_128_bits(square):
    assert abs(exact.root(square) ** 2 - square) <= square / 2**127


@pytest.mark.parametrize("balls", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_the_exact_solve_ends_on_degenerate_problems_from_any_guess(seed, balls):
    rng = np.random.default_rng(seed)
    for _ in range(15):
        m, n = rng.integers(2, 12), rng.integers(2, 6)
        rows = rng.integers(-2, 3, (m, n)) + 3 * np.eye(1, n, dtype=int) * rng.integers(0, 2)
        taus = rng.integers(0, 2, m) * rng.integers(0, 2)
        bounds = {j: fmpq(int(taus[j] * rows[j] @ rows[j])) for j in range(1, m) if rows[j].any()}
        start, guess = [fmpq(1)] + [fmpq()] * (m - 1), [j for j in bounds if rng.random() < 0.5]
        with pytest.MonkeyPatch.context() as patch:
            if not balls:  # The rationals must manage by themselves too.
                patch.setattr(exact, "islice", lambda *_: ())
            answer = exact.solve(fmpz_mat((rows @ rows.T).tolist()), start, bounds, guess)
        right, weights = solve_exact(Problem(rows, taus[1:])), np.array(answer.weights)
        assert answer.feasible == right.feasible and min(weights) >= 0
        if right.feasible:
            np.testing.assert_allclose(weights.astype(float) @ rows, right.direction, atol=1e-9)
        else:
            assert not any(answer.products) and sum(weights[j] * bounds[j] for j in bounds) > 0


def test_a_hundred_degenerate_rows_are_solved_exactly():
    rng = np.random.default_rng(0)
    sides = rng.integers(-4, 5, (50, 30)) @ rng.integers(-4, 5, (30, 60))
    rows, module = np.vstack([rng.normal(size=60), sides, -3 * sides]), pcd.PCD(0.0)
    output = module(torch.tensor(rows)).numpy()
    right = rows[0] - np.linalg.pinv(sides, 1e-9) @ sides @ rows[0]
    assert module.last_step.precision == "exact"
    np.testing.assert_allclose(
        output / np.linalg.norm(rows[0]), right / np.linalg.norm(right), 1e-9
    )
