"""Anything that can happen to a running aggregator, in any order, against the reference."""

import io

import numpy as np
import pytest
import torch
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run

from pcd import PCD, PCDWeighting
from pcd.backends import PortablePCD
from pcd_reference import ExactPCD
from pcd_testing.methods.pcd.tolerances import HIGH_FLOOR, PROMISE

from .planted import state_faults
from .strategies import dtypes, share

MOST = 5
shares = st.sampled_from([0.5, 0.02, 0.0, 1.0]) | st.floats(0.01, 1)
betas = st.sampled_from([0.999, 0.5, 0.0]) | st.floats(0, 1, exclude_max=True)
epsilons = st.sampled_from([1e-8, 0.0, 30.0]) | st.floats(0, 100)
counts = st.integers(1, MOST)


@st.composite
def jacobians(draw):
    """Whole numbers times powers of two, which every dtype holds. Each row has a column to itself,
    so any subset of the rows lies outside the band and has one right status."""
    shared = draw(arrays(np.int64, (MOST, draw(st.integers(1, 3))), elements=st.integers(-4, 4)))
    powers = draw(arrays(np.int64, (MOST, 1), elements=st.integers(-3, 3)))
    return np.hstack([shared, 4 * np.eye(MOST)]) * 2.0**powers


class Machine(RuleBasedStateMachine):
    def __init__(self, factory, device="cpu"):
        super().__init__()
        self.factory, self.device = factory, device

    @initialize(m=st.integers(2, MOST), tau=shares, beta=betas, eps=epsilons, dtype=dtypes)
    def build(self, m, tau, beta, eps, dtype):
        self.m, self.dtype = m, getattr(torch, dtype)
        self.exact = ExactPCD(tau, beta, eps)
        self.module = self.factory(tau=tau, beta=beta, eps=eps)

    def assign(self, **values):
        for name, value in values.items():
            setattr(self.exact, name, value)
            setattr(self.module, name, value)

    def call(self, rows, status):
        step = self.exact.step(rows)
        assert step.status == status
        weighting = isinstance(self.module, PCDWeighting)
        with np.errstate(invalid="ignore"):
            given = torch.tensor(rows @ rows.T) if weighting else torch.tensor(rows).to(self.dtype)
            result = self.module(given.to(self.device)).double().numpy(force=True)
            got = result @ rows if weighting else result
        if hasattr(self.module, "last_step"):
            assert self.module.last_step.status == status
        if status == "optimal":
            mark = PROMISE * torch.finfo(given.dtype).eps / 2 + HIGH_FLOOR
            assert np.linalg.norm(got - step.output) <= mark * np.linalg.norm(step.output)
        else:
            np.testing.assert_array_equal(got, step.output)

    def secondaries(self):
        return [i for i in range(self.m) if i != self.exact.primary]

    @rule(sequence=st.lists(jacobians(), min_size=1, max_size=3))
    def steps(self, sequence):
        for rows in sequence:
            self.call(rows[: self.m], "optimal")

    @rule(rows=jacobians(), bad=st.sampled_from([np.nan, np.inf, -np.inf]), data=st.data())
    def non_finite_step(self, rows, bad, data):
        """Where τ allows, it also has another number of rows, which must not reset anything."""
        free = isinstance(self.exact.tau, float)
        m = data.draw(st.integers(self.exact.primary + 1, MOST)) if free else self.m
        rows[data.draw(st.integers(0, m - 1)), 0] = bad
        self.call(rows[:m], "non_finite")

    @rule(rows=jacobians())
    def zero_primary(self, rows):
        rows[self.exact.primary] = 0
        self.call(rows[: self.m], "zero_primary")

    @precondition(lambda self: self.m > 1)
    @rule(rows=jacobians())
    def zero_secondary(self, rows):
        rows[self.secondaries()[-1]] = 0
        self.call(rows[: self.m], "optimal")

    @precondition(lambda self: self.m > 2)
    @rule(rows=jacobians())
    def infeasible_step(self, rows):
        one, other, *_ = self.secondaries()
        rows[other], tau = -rows[one], self.exact.tau
        self.assign(tau=1.0)
        self.call(rows[: self.m], "infeasible")
        self.assign(tau=tau)

    @precondition(lambda self: self.m > 1)
    @rule(rows=jacobians())
    def vanishing_step(self, rows):
        rows[self.secondaries()[0]], tau = -rows[self.exact.primary], self.exact.tau
        self.assign(tau=0.0)
        self.call(rows[: self.m], "zero_direction")
        self.assign(tau=tau)

    @rule()
    def reset(self):
        self.exact.reset()
        self.module.reset()

    @rule(m=counts, tau=shares)
    def change_m(self, m, tau):
        self.m = m
        self.assign(tau=tau, primary=min(self.exact.primary, m - 1))

    @rule(data=st.data())
    def change_a_setting(self, data):
        vectors = st.lists(shares, min_size=self.m - 1, max_size=self.m - 1)
        choices = {
            "tau": shares | vectors if self.m > 1 else shares,
            "beta": betas,
            "eps": epsilons,
            "primary": st.integers(0, self.m - 1),
        }
        name = data.draw(st.sampled_from(list(choices)))
        self.assign(**{name: data.draw(choices[name])})

    @rule(name=st.sampled_from(["tau", "beta", "eps"]), value=st.sampled_from([-1.0, np.nan]))
    def refuse_a_setting(self, name, value):
        with pytest.raises(ValueError, match=name):
            setattr(self.module, name, value)

    @rule(dtype=dtypes)
    def cast(self, dtype):
        self.dtype = getattr(torch, dtype)
        self.module.to(self.dtype)

    @rule()
    def save_and_restore(self):
        file, exact = io.BytesIO(), self.exact
        torch.save(self.module.state_dict(), file)
        file.seek(0)
        self.module = self.factory(exact.tau, exact.beta, exact.eps, primary=exact.primary)
        self.module.load_state_dict(torch.load(file, weights_only=True))


@pytest.mark.parametrize("factory", [PCD, PortablePCD, PCDWeighting])
def test_any_history_matches_the_reference(factory, device):
    run(lambda: Machine(factory, device), settings=share(0.25, stateful_step_count=25))


@pytest.mark.parametrize(
    "fault", ["ZeroPrimaryLeavesTheState", "NanResets", "ResetDoesNothing", "SavesNoCount"]
)
def test_the_machine_finds_a_fault_in_the_state(fault):
    search = settings(max_examples=500, derandomize=True, phases=[Phase.generate])
    with pytest.raises(AssertionError):
        run(
            lambda: Machine(getattr(state_faults, fault)),
            settings=settings(search, report_multiple_bugs=False),
        )
