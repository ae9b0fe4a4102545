"""Gloo processes on loopback. One launch runs many scenarios, since starting is the slow part."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pcd

HAS_FSDP = hasattr(torch.cpu.Stream, "record_event")
NO_FSDP = "not run: this torch runs FSDP2 on GPUs only"


def launch(count, folder, *modules):
    command = [sys.executable, Path(__file__).with_name("rank.py")]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([*command, str(rank), str(count), folder, *modules], env=environment)
        for rank in range(count)
    ]
    try:
        assert [rank.wait(timeout=600) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()
    first, *others = (torch.load(folder / f"{rank} of {count}.pt") for rank in range(count))
    failures = {name: x for o in (*others, first) for name, x in o.items() if type(x) is str}
    assert not failures, "\n".join(f"{name}: {text}" for name, text in failures.items())
    assert first["sharded: tensor parallel"]
    for other in others:
        torch.testing.assert_close(first, other, rtol=0, atol=0)
    return first


def test_ranks_follow_the_reference_with_the_same_bits(tmp_path, loopback):
    launch(2, tmp_path, "replicated", "sharded")
    # The four resume from the checkpoint of the two.
    outcomes = launch(4, tmp_path, "sharded")
    if not HAS_FSDP:
        pytest.skip(f"{NO_FSDP}; the other scenarios passed")
    assert outcomes["sharded: resumed"]


def test_a_fresh_object_loads_a_distributed_checkpoint_in_one_process(net, referee, tmp_path):
    from torch.distributed import checkpoint

    descent, fresh = (pcd.PriorityDescent(net.parameters(), 0.5) for _ in range(2))
    referee.follow(descent, net.losses, steps=3)
    checkpoint.save({"descent": descent}, checkpoint_id=tmp_path)
    checkpoint.load({"descent": fresh}, checkpoint_id=tmp_path)
    torch.testing.assert_close(fresh.state_dict(), descent.state_dict(), rtol=0, atol=0)
    assert referee.follow(fresh, net.losses).count == 5


@pytest.mark.skipif(not HAS_FSDP, reason=NO_FSDP)
def test_the_sharded_example_trains(tmp_path, loopback):
    example = Path(__file__).parents[2] / "examples" / "sharded_digits.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    printed = subprocess.check_output(
        [*torchrun, *options, example, "--steps", "41", "--out", tmp_path], text=True, timeout=600
    )
    losses = [float(loss) for loss in re.findall(r"task (\S+),", printed)]
    assert len(losses) == 3 and losses[-1] < losses[0] / 2
    assert (tmp_path / "sharded_digits" / ".metadata").exists()
