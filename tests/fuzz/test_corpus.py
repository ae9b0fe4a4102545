"""The corpus format, and our own corpus replayed against our own code."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from typer.testing import CliRunner

from pcd_fuzz import Entry, load_corpus, save_corpus
from pcd_reference import DTYPES, Problem
from pcd_reports.cli import build_app
from pcd_testing import Call, CosmosCase, Finding, PCDCase, Record, Verdict, built_in, judge

HERE = Path(__file__).parent
CORPUS = HERE.parents[1] / "fuzz" / "corpus"
SAMPLE = HERE / "data" / "entry-v1.json"
ENTRIES = load_corpus(CORPUS)
dtypes = st.sampled_from(DTYPES)


@st.composite
def calls(draw):
    rows = draw(arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=3)))
    tau = draw(arrays(float, max(len(rows) - 1, 0), elements=st.floats(0, 1)))
    beta, eps = draw(st.floats(0, 1, exclude_max=True)), draw(st.floats(0, 1e30))
    before = draw(st.sampled_from(["", "reset", "restore"]))
    return Call(Problem(rows, tau, draw(dtypes)), beta, eps, before)


@st.composite
def losses(draw):
    values = arrays(float, draw(array_shapes(min_dims=0, max_side=2)))
    return CosmosCase(draw(values), draw(st.none() | values), draw(st.floats(0, 1e9)), draw(dtypes))


cases = st.builds(PCDCase, st.lists(calls(), min_size=1, max_size=3).map(tuple)) | losses()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(cases, st.text(), st.text())
def test_any_case_under_any_name_is_saved_without_loss(tmp_path_factory, case, target, cause):
    folder = tmp_path_factory.mktemp("corpus")
    verdict = Verdict("fail", cause=cause, check="direction", target=target, case=case)
    (file,) = save_corpus([Finding.of(verdict, 0)] * 2, folder)
    assert list(folder.iterdir()) == [file]
    json.loads(file.read_text(), parse_constant=pytest.fail)
    entry = load_corpus(folder)[file]
    assert entry[1:] == (target, "direction", cause)
    # repr tells every float apart, and the zeros by sign.
    assert repr(entry.case.to_json()) == repr(case.to_json())


junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, (dict, list)):
            yield from places(value)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.data(), junk)
def test_a_damaged_entry_is_read_or_refused_and_nothing_else(data, value):
    entry = json.loads(SAMPLE.read_text())
    spots = list(places(entry))
    node, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    node[key] = value
    try:
        assert isinstance(Entry.from_json(entry).case, PCDCase)
    except ValueError as error:
        assert str(error)


def test_version_1_opens_here_and_in_explain():
    (entry,) = load_corpus(SAMPLE).values()
    assert entry[1:] == ("pcd.PCD", "zero-direction", "rounding noise is rescaled into a step")
    assert np.array_equal(entry.case.calls[0].problem.rows, [[-1, 131 / 2**17], [1, 0]])
    result = CliRunner().invoke(build_app(), ["explain", str(SAMPLE), "--json"])
    assert result.exit_code == 0 and "status" in json.loads(result.stdout)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "this one has none"),
        ("", "bad.json: this is not JSON"),
        ("[1]", "bad.json: this is not a case"),
        (SAMPLE.read_text().replace('"version": 1', '"version": 2', 1), "newer pcd-harness"),
    ],
)
def test_replay_refuses_what_is_no_corpus(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "bad.json").write_text(text)
    result = CliRunner().invoke(build_app(), ["replay", str(tmp_path)])
    assert result.exit_code == 2 and cause in result.output


def test_replay_judges_any_target_and_names_the_files(tmp_path):
    fault = HERE.parents[1] / "property_tests" / "planted" / "step_faults.py"
    words = ["replay", str(SAMPLE), "--target", "pcd.PCD", "--aggregator", f"{fault}:NoiseRescaled"]
    result = CliRunner().invoke(build_app(), [*words, "--out", str(tmp_path)])
    assert result.exit_code == 1 and f"Case 0 fails: {SAMPLE}" in result.output
    findings = Record.load(tmp_path / "report.json").unexpected
    assert {finding.target for finding in findings} == {f"{fault}:NoiseRescaled"}


@pytest.mark.parametrize("file", ENTRIES, ids=lambda file: file.stem)
def test_pcd_passes_the_corpus(file):
    judgement = judge(ENTRIES[file].case, built_in("pcd"))
    assert judgement.verdicts and not list(map(str, judgement.failures))
