"""Small inputs whose answers were computed in exact arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import pcd
from pcd.backends import PortablePCD

CASES = json.loads((Path(__file__).parents[1] / "data" / "cases.json").read_text())


def cases(kind):
    chosen = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


def tensor(case, values):
    return torch.tensor(values, dtype=torch.float64).to(getattr(torch, case["dtype"]))


def assert_close(got, expected, rtol):
    got = got.detach().double().numpy() if torch.is_tensor(got) else got
    assert np.linalg.norm(got - np.array(expected)) <= rtol * np.linalg.norm(expected)


@cases("aggregate")
@pytest.mark.parametrize("kind", [pcd.PCD, PortablePCD])
def test_aggregate(kind, case):
    aggregator = kind(case["tau"], case["beta"], case["eps"])
    for jacobian in case["jacobians"]:
        output = aggregator(tensor(case, jacobian))
    assert aggregator.last_step.status == case["status"]
    assert_close(output, case["output"], case["rtol"])


@cases("qp")
def test_qp(case):
    rows = np.array(case["gradients"], dtype=np.float64)
    solution = pcd.solve_qp(rows @ rows.T, case["tau"])
    assert solution.feasible == case["feasible"]
    assert_close(solution.weights @ rows, case["direction"], case["rtol"])


@cases("cosmos")
def test_cosmos(case):
    values = tensor(case, case["values"]).requires_grad_()
    value = pcd.COSMOS(case["lambda_"], tensor(case, case["weights"]))(values)
    value.backward()
    assert_close(value, case["value"], case["rtol"])
    assert_close(values.grad, case["gradient"], case["rtol"])
