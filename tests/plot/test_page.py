"""The plotter in a real browser. Every test also fails on a console error or an outside request."""

import json
from pathlib import Path

import pytest

from pcd_reports.explain import explain
from pcd_testing.inputs import read_input

pytestmark = pytest.mark.browser

CASES = json.loads((Path(__file__).parents[1] / "data" / "cases.json").read_text())
PUBLISHED = [case for case in CASES if case["name"].startswith("published-")]


@pytest.fixture
def page(browser, server):
    opened = browser.new_page(viewport={"width": 1280, "height": 800})
    opened.set_default_timeout(120_000)  # The first answer may wait for the compiler.
    errors, requests = [], []
    opened.on("console", lambda message: message.type == "error" and errors.append(message.text))
    opened.on("pageerror", errors.append)
    opened.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    opened.goto(server.url)
    settle(opened)
    yield opened
    opened.close()
    assert errors == []
    assert all(url.startswith(server.url) for url in requests)


def settle(page):
    page.wait_for_selector("main[aria-busy=false]")


def answer(page):
    settle(page)
    return page.inner_text("#status"), json.loads(page.inner_text("#output"))


def coordinate(page, axis, row):
    return float(page.get_by_label(f"{axis} of gradient {row}").input_value())


def test_the_six_presets_give_the_six_answers(page):
    assert len(PUBLISHED) == 6
    for case in PUBLISHED:
        page.select_option("#preset", case["name"])
        assert answer(page) == (case["status"], pytest.approx(case["output"], rel=1e-3))
        assert [[coordinate(page, axis, i) for axis in "xy"] for i in (1, 2, 3)] == case[
            "jacobians"
        ][0]
        assert page.locator("#scene .constraint").count() == 2
        assert page.locator("#scene .region").count() == (case["status"] == "optimal")


def test_a_drag_the_keys_and_tau_change_the_answer(page):
    assert page.inner_text("#active") == "active: g₂"
    boxes = [handle.bounding_box() for handle in page.locator(".handle").all()]
    (x1, y1), (x2, y2), _ = [(b["x"] + b["width"] / 2, b["y"] + b["height"] / 2) for b in boxes]
    page.mouse.move(x2, y2)
    page.mouse.down()
    page.mouse.move(x2, y1, steps=4)
    page.mouse.up()
    assert (coordinate(page, "x", 2), coordinate(page, "y", 2)) == (1, 1)
    assert answer(page) == ("optimal", pytest.approx([0.02, 0.9998], abs=1e-4))
    assert page.inner_text("#active") == "active: g₃"
    page.mouse.move(x1, y2)
    assert coordinate(page, "y", 2) == 1

    page.locator(".handle").first.press("ArrowRight")
    assert answer(page) == ("optimal", [0.05, 1])
    assert page.inner_text("#active") == "no active constraint"
    page.locator("#tau").press("End")
    assert answer(page)[1] == pytest.approx([0.7084, 0.7076], abs=1e-3)


def test_overlays_part_as_the_dtype_coarsens(page):
    page.select_option("#preset", "short-direction")
    for name in ("exact", "enumeration", "cvxpy", "torchjd.PCD"):
        page.get_by_label(name).check()
    settle(page)
    assert page.locator("#scene path.overlay").count() == 4
    assert "returned zeros" in page.inner_text("tr[data-name='torchjd.PCD']")
    page.select_option("#dtype", "float64")
    settle(page)
    errors = page.locator("#solvers .number").all_inner_texts()
    assert [float(error) < 1e-12 for error in errors if error != "-"] == [True] * 4


def test_a_view_of_two_to_five_gradients_is_saved_for_explain(page, tmp_path):
    page.click("#remove")
    assert page.is_disabled("#remove")
    for _ in range(3):
        page.click("#add")
    assert page.is_disabled("#add")
    page.fill("#tau-value", "0.3")
    page.select_option("#dtype", "float16")
    status, output = answer(page)
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "case.json")
    found = explain(read_input(tmp_path / "case.json"), solvers=())
    assert (found["input"]["shape"], found["input"]["dtype"]) == ((5, 2), "float16")
    assert (found["status"], found["direction"]) == (status, pytest.approx(output, abs=1e-3))


def test_extreme_views_are_drawn_at_a_phones_width_in_the_dark(page):
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.select_option("#dtype", "float16")
    for value, status in [("0", "zero_primary"), ("1e30", "non_finite"), ("6e4", "optimal")]:
        page.get_by_label("y of gradient 1").fill(value)
        page.click("#fit")
        settle(page)
        assert page.inner_text("#status") == status
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
