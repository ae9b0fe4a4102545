"""How a case is written out, drawn and charted."""

import html
import json
import math
import re

import numpy as np
import pytest

from pcd_reference import DTYPES, Problem, round_to
from pcd_reports.render._drawing import draw, draw_finding
from pcd_reports.text import input_text
from pcd_testing import Call, CosmosCase, Finding, PCDCase, margin_limits


def figures(page):
    found = re.findall('aria-label="Chart: ([^"]*)" data-figure="([^"]*)"', page)
    return {title: json.loads(html.unescape(figure)) for title, figure in found}


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_digits_shown_give_the_same_bits(make, dtype):
    case = make.case(np.random.default_rng(0).normal(size=(4, 8)) * 1e-3, dtype)
    shown = [json.loads(row) for row in re.findall(r"= (\[.*\])", input_text(case, 0, 0))]
    assert np.array_equal(round_to(shown, dtype), case.calls[0].problem.rows)


def test_what_is_left_out_of_a_case_is_said():
    calls = (Call(Problem(np.ones((20, 100)))),) * 50
    text = input_text(PCDCase(calls), 30, 7)
    assert "the first 28 of 50 calls" in text
    assert re.findall(r"call (\d+) of", text) == ["29", "30", "31"]
    assert "92 more]" in text
    assert "8 more rows" in text
    assert "Case 7" in input_text(None, 0, 7)
    assert "values  = [2]" in input_text(CosmosCase(np.array(2.0), None, 1.0), 0, 0)


@pytest.mark.parametrize("scale", [1.0, 1e200, 1e-200])
def test_a_plane_in_many_dimensions_keeps_its_angles(make, scale):
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(6, 2))).Q.T
    rows = np.array([[1, 0], [0, 2 * scale], [-scale, -scale]]) @ basis
    drawing = draw(make.case(rows, "float64"), 0, {"got": (basis[0] + basis[1]).tolist()})
    *secondaries, primary, got = (arrow.degrees for arrow in drawing.arrows)
    apart = [abs(math.remainder(angle - primary, 360)) for angle in (*secondaries, got)]
    assert apart == pytest.approx([135, 90, 45], abs=0.2)


@pytest.mark.parametrize(
    "rows", [np.eye(3), [[1, 0], [math.nan, 1]], np.zeros((2, 2)), np.zeros((2, 0)), [[1, 2]]]
)
def test_no_drawing_without_a_plane(make, rows):
    assert draw(make.case(rows), 0, {}) is None


def test_what_cannot_be_drawn_is_named(make):
    case = make.case([[1, 0, 0], [0, 0, 0], [0, 1, 0]])
    drawing = draw(case, 0, {"got": [0.0, 0.0, 1.0], "expected": [0.0, 0.0, 0.0]})
    assert drawing.notes == ["g₂ is zero", "got is outside the plane", "expected is zero"]
    assert len(drawing.arrows) == 2


@pytest.mark.parametrize(
    ("check", "kind", "drawn"),
    [("direction", "solver", 4), ("infeasible", "aggregator", 4), ("infeasible", "solver", 2)],
)
def test_weights_are_not_drawn_as_directions(make, check, kind, drawn):
    finding = Finding.of(make.verdict("fail", check=check), 0)
    assert len(draw_finding(finding, kind).arrows) == drawn


def test_each_answer_is_charted_with_the_band_of_its_own_input(make, render):
    kinds = {"rows": "aggregator", "gram": "weighting", "qp": "solver"}
    angles = [(name, 0.1, 1e-3, "pass") for name in (*kinds, "cvxpy")]
    angles += [("rows", 1e-6, math.inf, "fail")]
    verdicts = [make.verdict(target="rows", case=make.case(dtype="float16"))]
    charts = figures(render(make.record(verdicts, angles=angles, targets=kinds)).html)
    for name, dtype, given in [
        ("rows", "float16", "Jacobian"),
        ("gram", "float16", "Gramian"),
        ("qp", "float64", "Gramian"),
        ("cvxpy", "float64", "Jacobian"),
    ]:
        figure = charts[f"Given a {dtype} {given}"]
        assert figure["data"][0]["name"] == name
        assert (
            figure["layout"]["shapes"][0]["x1"] == 2 * margin_limits(dtype, given == "Gramian")[1]
        )
    wrong = charts["Given a float16 Jacobian"]["data"][1]
    assert (wrong["name"], wrong["x"], wrong["y"]) == ("wrong", [1e-6], [1e3])


def test_failures_are_charted_beyond_the_tolerance_and_passes_before_it(make, render):
    verdicts = [make.verdict(residual=1e-5)] * 3 + [make.verdict("fail", residual=1.1e-5)]
    (line,) = figures(render(make.record(verdicts)).html)["mine"]["data"]
    assert [(x > 1, y) for x, y in zip(line["x"], line["y"], strict=True) if y] == [
        (False, 3),
        (True, 1),
    ]
