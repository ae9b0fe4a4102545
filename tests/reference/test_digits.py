"""The shipped Jacobians, and the script that records them."""

import runpy
from pathlib import Path

import numpy as np

from pcd_reference import ExactPCD

ROOT = Path(__file__).parents[2]
FILE = ROOT / "property_tests/pcd_testing/data/digits.npz"


def test_the_recording_exercises_the_constraints():
    assert FILE.stat().st_size < 1_000_000
    with np.load(FILE, allow_pickle=False) as data:
        assert data["version"] == 1
        for m in (2, 3, 5):
            for phase in ("early", "late"):
                sequence = data[f"m{m}_{phase}"]
                assert sequence.shape == (60, m, m)
                steps = list(map(ExactPCD().step, sequence))
                assert {step.status for step in steps} == {"optimal"}
                assert any(step.active.any() for step in steps)


def test_the_script_repeats_the_first_steps():
    script = runpy.run_path(str(ROOT / "scripts/record_digits.py"))
    with np.load(FILE, allow_pickle=False) as data:
        for name, objectives in script["RUNS"].items():
            run = script["train"](objectives)
            for recorded, rows in zip(data[f"{name}_early"][:2], run, strict=False):
                gramian = recorded @ recorded.T
                norms = np.sqrt(np.diag(gramian))
                assert (np.abs(rows @ rows.T - gramian) < 1e-3 * np.outer(norms, norms)).all()
