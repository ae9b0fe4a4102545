import json
import pickle
import random
from pathlib import Path

import pytest

from pcd_reference import DTYPES
from pcd_testing import CHECKS, FAMILIES, PCDCase, Plan, built_in, case_from_json
from pcd_testing._catalogue import page

SAMPLES = Path(__file__).parent / "samples"


@pytest.mark.parametrize("name", FAMILIES)
def test_every_case_survives_strict_json(name):
    for seed, dtype in enumerate(DTYPES):
        case = FAMILIES[name](random.Random(seed), dtype)
        copy = case_from_json(json.loads(json.dumps(case.to_json(), allow_nan=False)))
        assert (copy, copy.family, copy.dtype) == (case, name, dtype)
        assert copy.to_json() == case.to_json()


def test_cases_of_version_1_open():
    sequence, losses = map(case_from_json, json.loads((SAMPLES / "cases-v1.json").read_text()))
    assert [call.before for call in sequence.calls] == ["", "restore"]
    assert sequence.state == (3, (0.5, 0.75), (1, -2))
    assert (losses.values.tolist(), losses.weights) == ([1.0, 2.0], None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer pcd-harness"),
        ({"kind": "other"}, "pcd or cosmos"),
        ({"calls": []}, "at least one"),
        ({"calls": [{}]}, "needs the field"),
        ({"calls": 3}, "wrong type"),
        ({"state": [1, [-1.0], [0]]}, "mantissa"),
    ],
)
def test_a_damaged_case_is_refused(single, change, message):
    with pytest.raises(ValueError, match=message):
        case_from_json(single([[1.0]]).to_json() | change)


def test_a_case_depends_on_seed_and_index_alone():
    plan = Plan(built_in("pcd"), seed=3)
    forwards = [plan.draw(index) for index in range(30)]
    twin = pickle.loads(pickle.dumps(plan))
    assert [twin.draw(index) for index in reversed(range(30))] == forwards[::-1]
    assert not set(forwards) & {Plan(built_in("pcd"), seed=4).draw(index) for index in range(5)}


def test_a_plan_draws_only_what_its_targets_take():
    plan = Plan(built_in("pcd.COSMOS"), dtypes=("float16",))
    cases = [plan.draw(index) for index in range(20)]
    assert not any(isinstance(case, PCDCase) for case in cases)
    assert {case.dtype for case in cases} == {"float16"}
    with pytest.raises(ValueError, match="none of the families gaussian"):
        Plan(built_in("pcd.COSMOS"), families=("gaussian",))


def test_the_catalogue_page_is_current():
    assert all(check.summary for check in CHECKS.values())
    committed = (Path(__file__).parents[2] / "docs" / "checks.md").read_text(encoding="utf-8")
    assert committed == page(), "run: python -m pcd_testing._catalogue > docs/checks.md"
