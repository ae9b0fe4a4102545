"""Campaigns on a real scheduler and two workers, all on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace

import psutil
import pytest

from pcd_fuzz import Campaign, CampaignError, run_campaign
from pcd_testing import CHECKS, FAMILIES, Check, skip


@pytest.fixture
def cluster(tmp_path, wait_for):
    """The scheduler's address, and the processes of the workers."""
    distributed = pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"

    def address():
        with suppress(OSError, ValueError):
            return json.loads(file.read_text())["address"]

    with ExitStack() as stack:

        def start(*words):
            local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *local],
                cwd=tmp_path,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--scheduler-file", str(file))
        scheduler = wait_for(address)
        workers = [start("worker", scheduler, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        with distributed.Client(scheduler, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=240)
        yield scheduler, [psutil.Process(worker.pid) for worker in workers]


def test_a_cluster_gives_the_same_counts_though_a_worker_is_killed(
    cluster, campaign, tmp_path, uninterrupted, counts, wait_for, ended, monkeypatch
):
    """The campaign has a check and a family of a user's, which no worker can import."""
    scheduler, workers = cluster
    monkeypatch.setitem(CHECKS, "mine", Check("mine", "", True, {"solver": lambda _: skip("mine")}))
    borrowed = replace(FAMILIES["gaussian"], name="mine", draw=lambda *a: FAMILIES["gaussian"](*a))
    monkeypatch.setitem(FAMILIES, "mine", borrowed)
    own = Campaign(replace(campaign.plan, families=("mine",)), search=False)
    skips = run_campaign(own, tmp_path / "own", problems=5, scheduler=scheduler).tally.skips
    assert skips[campaign.plan.targets[0].name, "mine", "mine"] == 5
    monkeypatch.undo()
    started = []

    def kill_a_worker(progress):
        if progress.tally.problems and not started:
            wait_for(lambda: all(worker.children() for worker in workers))
            started.extend(child for worker in workers for child in worker.children(True))
            workers[0].kill()

    done = run_campaign(
        campaign, tmp_path / "out", problems=4100, scheduler=scheduler, on_progress=kill_a_worker
    )
    assert done.tally.findings and counts(done.tally) == counts(uninterrupted(4100))
    assert started and wait_for(lambda: ended(started))


def test_without_dask_the_message_names_the_extra(campaign, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(CampaignError, match=r"pcd-harness\[dask\]"):
        run_campaign(campaign, tmp_path, problems=1, scheduler="")
