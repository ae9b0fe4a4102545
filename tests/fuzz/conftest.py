import copy
import functools
import sys
import time
from pathlib import Path

import psutil
import pytest

from pcd_fuzz import Campaign
from pcd_testing import Plan, Tally, Target, Workers

HERE = Path(__file__).parent
sys.path.append(str(HERE.parents[1] / "property_tests"))


@pytest.fixture(scope="session")
def campaign():
    target = Target("solver", f"{HERE / 'targets.py'}:clips")
    return Campaign(Plan((target,), 3, ("float64",), ("gaussian",), thorough=False))


@pytest.fixture(scope="session")
def counts():
    """A tally's JSON without the findings' cases, which shrinking replaces."""

    def summarise(tally):
        data = tally.to_json()
        kept = ("target", "check", "dtype", "cause", "count", "families", "index")
        return data | {"findings": [[one[name] for name in kept] for one in data["findings"]]}

    return summarise


@pytest.fixture(scope="session")
def uninterrupted(campaign):
    """The tally of the campaign's first problems, judged in this process."""
    part = functools.cache(campaign.run)

    def tally_of(problems):
        tally = Tally()
        for start in range(0, problems, 1000):
            tally.merge(copy.deepcopy(part(range(start, min(start + 1000, problems)))))
        return tally

    return tally_of


@pytest.fixture(scope="session")
def workers():
    with Workers(1, timeout=1.0) as pool:
        yield pool


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return result

    return wait


@pytest.fixture(scope="session")
def ended():
    def all_ended(processes):
        def has_ended(process):
            try:
                return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        return all(map(has_ended, processes))

    return all_ended
