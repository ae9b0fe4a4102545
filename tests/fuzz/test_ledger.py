"""The files of a campaign, under crashes at awkward moments."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcd_fuzz import CampaignError
from pcd_fuzz._ledger import Ledger
from pcd_testing import Tally

SAMPLE = Path(__file__).parent / "data" / "campaign-v1"


def start(ledger):
    ledger.open({})
    ledger.require_code({})


def add(ledger, span):
    ledger.add(span, Tally(problems=len(span)), 1.0)


def reopened(folder):
    with Ledger(folder) as ledger:
        ledger.open({})
        return ledger


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 6000), min_size=1, max_size=4), st.randoms())
def test_each_index_is_run_once_in_any_order(tmp_path_factory, sizes, rng):
    folder, seen = tmp_path_factory.mktemp("ledger"), []
    for turn, problems in enumerate([*sizes, max(sizes)]):
        with Ledger(folder) as ledger:
            start(ledger)
            spans = list(ledger.missing(problems))
            rng.shuffle(spans)
            for span in spans if turn == len(sizes) else spans[: rng.randint(0, len(spans))]:
                assert span.start // 1000 == (span.stop - 1) // 1000
                add(ledger, span)
                seen += span
                if rng.random() < 0.3:
                    ledger.fold()
    assert sorted(seen) == list(range(max(sizes)))
    assert reopened(folder).tally.problems == max(sizes)


def test_a_crash_while_folding_counts_no_chunk_twice(tmp_path):
    with Ledger(tmp_path) as ledger:
        start(ledger)
        add(ledger, range(1000, 2000))
        (chunk,) = tmp_path.glob("campaign.chunks/*")
        content = chunk.read_bytes()
        ledger.fold()
    chunk.write_bytes(content)
    half_written = chunk.with_name("000000000000000.json.1.partial")
    half_written.write_bytes(content[:20])
    ledger = reopened(tmp_path)
    assert ledger.tally.problems == 1000 and list(ledger.missing(2000)) == [range(1000)]
    assert not half_written.exists()


def test_the_files_do_not_pile_up(tmp_path):
    with Ledger(tmp_path) as ledger:
        start(ledger)
        for span in ledger.missing(120_000):
            add(ledger, span)
    assert len(list(tmp_path.rglob("*.json"))) <= 50
    assert reopened(tmp_path).done == [range(120_000)]


def test_version_1_opens(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    ledger = reopened(tmp_path)
    assert ledger.done == [range(6)] and ledger.tally.problems == 6
    assert sum(ledger.tally.outcomes.values()) == 6


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: json.dumps(data | {"version": 2}), "needs a newer pcd-harness"),
        (lambda data: json.dumps(data)[:50], "this is not JSON"),
        (lambda data: json.dumps(data | {"tally": []}), "it is damaged"),
        (lambda data: json.dumps(data | {"done": [[0, 99]]}), "it counts 4 problems"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_and_kept(tmp_path, change, cause):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    main = tmp_path / "campaign.json"
    main.write_text(text := change(json.loads(main.read_text())))
    with pytest.raises(CampaignError, match=cause):
        reopened(tmp_path)
    assert main.read_text() == text
